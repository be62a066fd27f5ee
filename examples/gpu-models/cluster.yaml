# One node of A100s and two of H100s. Queue paper is guaranteed one of the H100 nodes.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: a100-0, labels: {pool: a100}}, status: {capacity: {cpu: 64, pods: 110, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: h100-0, labels: {pool: h100}}, status: {capacity: {cpu: 64, pods: 110, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: h100-1, labels: {pool: h100}}, status: {capacity: {cpu: 64, pods: 110, nvidia.com/gpu: 8}}}
- {apiVersion: scheduling.pumice/v1alpha1, kind: NodeFlavor, metadata: {name: a100}, spec: {nodeLabels: {pool: a100}}}
- {apiVersion: scheduling.pumice/v1alpha1, kind: NodeFlavor, metadata: {name: h100}, spec: {nodeLabels: {pool: h100}}}
- {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: paper}}
- {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: vision}}
- apiVersion: scheduling.pumice/v1alpha1
  kind: QueuePolicy
  metadata: {name: paper}
  spec:
    flavors:
    - {name: h100, guarantee: {nvidia.com/gpu: 8}}
- apiVersion: v1
  kind: Pod
  metadata: {name: tune, annotations: {scheduling.volcano.sh/queue-name: vision}}
  spec:
    nodeName: h100-0
    containers: [{name: main, image: tune, resources: {limits: {nvidia.com/gpu: 8}}}]
- apiVersion: v1
  kind: Pod
  metadata: {name: train, annotations: {scheduling.volcano.sh/queue-name: vision}}
  spec:
    nodeSelector: {pool: h100}
    containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
