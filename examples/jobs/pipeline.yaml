# Prepare the data, train on it, then evaluate and export side by side. Each step waits until the last has completed.
#   pumice simulate -f examples/gpu-cluster/nodes.yaml -f examples/jobs/pipeline.yaml
apiVersion: flow.volcano.sh/v1alpha1
kind: JobFlow
metadata: {name: release}
spec:
  jobRetainPolicy: retain
  flows:
    - {name: prepare}
    - {name: train, dependsOn: {targets: [prepare]}}
    - {name: evaluate, dependsOn: {targets: [train]}}
    - {name: export, dependsOn: {targets: [train]}}
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata: {name: prepare}
spec:
  tasks:
    - name: main
      replicas: 4
      template:
        metadata:
          annotations: {sim.pumice/run-for: 30m}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36.1
              command: [echo, prepare]
              resources:
                requests: {cpu: 8, memory: 16Gi}
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata: {name: train}
spec:
  tasks:
    - name: main
      replicas: 2
      template:
        metadata:
          annotations: {sim.pumice/run-for: 3h}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36.1
              command: [echo, train]
              resources:
                limits: {nvidia.com/gpu: 8}
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata: {name: evaluate}
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        metadata:
          annotations: {sim.pumice/run-for: 20m}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36.1
              command: [echo, evaluate]
              resources:
                limits: {nvidia.com/gpu: 1}
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata: {name: export}
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        metadata:
          annotations: {sim.pumice/run-for: 5m}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.36.1
              command: [echo, export]
              resources:
                requests: {cpu: 2, memory: 8Gi}
