# Two teams in one cohort. Speech borrows the 8 GPUs that vision is owed, and an hour later vision takes them back.
apiVersion: v1
kind: Node
metadata: {name: gpu-0}
status: {capacity: {cpu: 64, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {capacity: {cpu: 64, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  cohortName: research
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - {name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: speech}
spec: {clusterQueue: speech}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: research
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - {name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: vision}
spec: {clusterQueue: vision}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asr
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {sim.pumice/submit-at: 0s}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {sim.pumice/run-for: 4h}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tts
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {sim.pumice/submit-at: 1m}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {sim.pumice/run-for: 4h}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: detector
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {sim.pumice/submit-at: 1h}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {sim.pumice/run-for: 4h}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 4}}}]
