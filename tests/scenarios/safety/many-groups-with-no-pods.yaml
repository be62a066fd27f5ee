about: Several PodGroups with no pods in one namespace hold up others for two minutes, not for a minute each.
config: |
  actions: "enqueue, allocate, backfill"
  tiers:
  - plugins:
    - {name: priority}
    - {name: gang, enablePreemptable: false}
    - {name: conformance}
  - plugins:
    - {name: overcommit}
    - {name: predicates}
    - {name: proportion}
    - {name: nodeorder}
until: 24h
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}, status: {capacity: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}, status: {capacity: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: empty-0, namespace: guest}, spec: {minMember: 2, minResources: {nvidia.com/gpu: 16}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: empty-1, namespace: guest}, spec: {minMember: 2, minResources: {nvidia.com/gpu: 16}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: empty-2, namespace: guest}, spec: {minMember: 2, minResources: {nvidia.com/gpu: 16}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: empty-3, namespace: guest}, spec: {minMember: 2, minResources: {nvidia.com/gpu: 16}}}
  - {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: train, annotations: {sim.pumice/submit-at: 10s}}, spec: {tasks: [{name: w, replicas: 2, template: {spec: {restartPolicy: Never, containers: [{name: main, image: work, resources: {limits: {cpu: 1, nvidia.com/gpu: 8}}}]}}}]}}
expect:
  - {pods: {prefix: train-}, running: 2, firstBound: {max: 2m10s}}
