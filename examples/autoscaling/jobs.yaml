# One job that the pool can hold, and one that needs a node more than it can have.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: finetune}
spec:
  tasks:
    - name: worker
      replicas: 3
      template:
        metadata:
          annotations: {sim.pumice/run-for: 2h}
        spec:
          restartPolicy: Never
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: pretrain}
spec:
  tasks:
    - name: worker
      replicas: 5
      template:
        metadata:
          annotations: {sim.pumice/run-for: 2h}
        spec:
          restartPolicy: Never
          containers:
            - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}
