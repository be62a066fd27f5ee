# Data-parallel training on two nodes. The pytorch plugin sets MASTER_ADDR, MASTER_PORT, WORLD_SIZE and RANK.
#   pumice simulate -f examples/gpu-cluster/nodes.yaml -f examples/jobs/pytorch.yaml
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: all-reduce}
spec:
  plugins: {pytorch: []}
  policies:
    - {events: [PodFailed, PodEvicted], action: RestartJob}
  tasks:
    - name: master
      replicas: 1
      template: &trainer
        metadata:
          annotations: {sim.pumice/run-for: 45m}
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
              command:
                - sh
                - -c
                - >-
                  torchrun --nnodes=$WORLD_SIZE --node-rank=$RANK --nproc-per-node=gpu
                  --master-addr=$MASTER_ADDR --master-port=$MASTER_PORT --no-python python -c "$SCRIPT"
              env:
                - name: SCRIPT
                  value: |
                    import os, torch, torch.distributed as dist
                    dist.init_process_group("nccl")
                    ones = torch.ones(1, device=int(os.environ["LOCAL_RANK"]))
                    dist.all_reduce(ones)
                    print("GPUs in the job:", ones.item())
              resources:
                requests: {cpu: 16, memory: 64Gi}
                limits: {nvidia.com/gpu: 8}
    - {name: worker, replicas: 1, template: *trainer}
