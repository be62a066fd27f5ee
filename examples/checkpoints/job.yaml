# A PyTorch job that tells pumice when it saves its work, so that it is evicted when that loses the least.
#   pumice simulate -f examples/checkpoints
#
# On a cluster, which needs a default StorageClass that offers ReadWriteMany:
#   kubectl create configmap train --from-file=examples/checkpoints/train.py --from-file=examples/checkpoints/reporting.py
#   kubectl apply -f examples/checkpoints/job.yaml
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: train  # train.py keeps the annotation scheduling.pumice/last-checkpoint up to date here
spec:
  plugins: {pytorch: []}
  maxRetry: 100  # each eviction uses a run
  policies:
    - {events: [PodFailed, PodEvicted], action: RestartJob}
  tasks:
    - name: master
      replicas: 1
      template: &trainer
        metadata:
          annotations:
            # What the job declares. train.py reads the interval, and takes it in seconds only.
            scheduling.pumice/checkpoint-interval: 1800s
            scheduling.pumice/start-up-time: 2m
            # What happens in a simulation.
            sim.pumice/checkpoint-every: 30m
            sim.pumice/start-up: 2m
            sim.pumice/run-for: 6h
        spec:
          restartPolicy: Never
          serviceAccountName: train
          terminationGracePeriodSeconds: 60  # time to finish a step and save
          containers:
            - name: trainer
              image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
              command:
                - sh
                - -c
                - >-  # Without `exec`, SIGTERM would stop at the shell.
                  exec torchrun --nnodes=$WORLD_SIZE --node-rank=$RANK --nproc-per-node=gpu
                  --master-addr=$MASTER_ADDR --master-port=$MASTER_PORT
                  /code/train.py --job=train --checkpoint=/checkpoints/latest.pt --interval=$INTERVAL
              env:
                - name: INTERVAL
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.annotations['scheduling.pumice/checkpoint-interval']"}
              resources:
                requests: {cpu: 16, memory: 64Gi}
                limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: code, mountPath: /code}
                - {name: checkpoints, mountPath: /checkpoints}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - {name: code, configMap: {name: train}}
            - {name: checkpoints, persistentVolumeClaim: {claimName: train}}
            - {name: shared-memory, emptyDir: {medium: Memory}}
    - {name: worker, replicas: 1, template: *trainer}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: train}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: train}
---
# It may patch this one Job. That includes its spec, so give it only to code that you trust with the Job.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: train}
rules:
  - {apiGroups: [batch.volcano.sh], resources: [jobs], resourceNames: [train], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: train}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: train}
subjects:
  - {kind: ServiceAccount, name: train}
