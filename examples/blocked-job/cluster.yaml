# Four nodes of 8 GPUs, of which one is set aside for research. Queue vision may hold 24 GPUs.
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
  - metadata: {name: gpu-4}
    spec:
      taints: [{key: example.com/reserved, value: research, effect: NoSchedule}]
    status: *machine
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  capability: {nvidia.com/gpu: "24"}
---
# It runs on half a node, and says for how long.
apiVersion: v1
kind: Pod
metadata:
  name: finetune
  namespace: ml
  annotations:
    scheduling.volcano.sh/queue-name: vision
    scheduling.pumice/expected-run-time: 2h30m
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: example.com/vision/finetune:1
      resources:
        limits: {nvidia.com/gpu: "4"}
---
# Three whole nodes, and all of its queue's quota.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: llm, namespace: ml}
spec:
  queue: vision
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          containers:
            - name: main
              image: example.com/vision/llm:1
              resources:
                limits: {nvidia.com/gpu: "8"}
