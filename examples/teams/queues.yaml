# Two teams divide 24 GPUs. Each may borrow what the other leaves idle.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  deserved: {nvidia.com/gpu: 16}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: language}
spec:
  deserved: {nvidia.com/gpu: 8}
---
# A QueuePolicy has the name of its queue.
apiVersion: scheduling.pumice/v1alpha1
kind: QueuePolicy
metadata: {name: vision}
spec:
  namespaces: [vision]
---
apiVersion: scheduling.pumice/v1alpha1
kind: QueuePolicy
metadata: {name: language}
spec:
  namespaces: [language]
