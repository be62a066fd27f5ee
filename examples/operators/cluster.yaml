# Three nodes of 8 GPUs. Two PyTorchJobs each need two of them, and the third job needs four.
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-1}
    status: &machine
      capacity: {cpu: "96", memory: 768Gi, nvidia.com/gpu: "8", pods: "110"}
  - metadata: {name: gpu-2}
    status: *machine
  - metadata: {name: gpu-3}
    status: *machine
---
apiVersion: kubeflow.org/v1
kind: PyTorchJobList
items:
  - metadata: {name: first, namespace: ml}
    spec: &two-nodes
      pytorchReplicaSpecs:
        Master: &role
          template: &pod
            metadata:
              annotations: {sim.pumice/run-for: 1h}
            spec:
              schedulerName: pumice
              containers:
                - {name: pytorch, image: trainer, resources: {limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}}}
        Worker: *role
  - metadata: {name: second, namespace: ml}
    spec: *two-nodes
  - metadata: {name: third, namespace: ml}
    spec:
      pytorchReplicaSpecs:
        Master: *role
        Worker: {replicas: 3, template: *pod}
