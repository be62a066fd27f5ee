# A real cluster knows no sim.pumice/submit-at, and takes the jobs of one second by name: here, in the same order.
#
# Two whole nodes for two hours. It starts at once.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: finetune
  namespace: vision
spec:
  schedulerName: volcano
  minAvailable: 2
  runningEstimate: 2h  # what the scheduler is told, and so what `explain` goes by
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata:
          annotations:
            sim.pumice/run-for: 2h
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: example.com/vision/finetune:1
              resources:
                requests: {cpu: "64", memory: 512Gi}
                limits: {nvidia.com/gpu: "8"}
---
# Four whole nodes, and only three are in service. It waits, and holds no GPU while it does.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: pretrain
  namespace: language
  annotations:
    sim.pumice/submit-at: 10m
spec:
  schedulerName: volcano
  minAvailable: 4
  tasks:
    - name: worker
      replicas: 4
      template:
        metadata:
          annotations:
            sim.pumice/run-for: 24h
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: example.com/language/pretrain:1
              resources:
                requests: {cpu: "64", memory: 512Gi}
                limits: {nvidia.com/gpu: "8"}
---
# Sixteen GPUs at once, when eight are free. It starts when finetune ends.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: validate
  namespace: vision
  annotations:
    sim.pumice/submit-at: 30m
spec:
  schedulerName: volcano
  minAvailable: 4
  tasks:
    - name: worker
      replicas: 4
      template:
        metadata:
          annotations:
            sim.pumice/run-for: 30m
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: example.com/vision/validate:1
              resources:
                requests: {cpu: "16", memory: 128Gi}
                limits: {nvidia.com/gpu: "4"}
