about: >-
  Queue a deserves 8 GPUs and holds 24, with a borrower of queue b on each node. An urgent pod needs a whole node, and so
  reclaim. Its queue would be within its share only if all 24 were evicted, which is too much for a job of 8.
config: |
  actions: "enqueue, allocate, preempt, reclaim, backfill"
  tiers:
  - plugins:
    - {name: priority}
    - {name: gang, enablePreemptable: false, enableReclaimable: false}
  - plugins:
    - {name: predicates}
    - {name: capacity}
    - {name: nodeorder}
until: 1h
objects:
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
  - {apiVersion: v1, kind: Node, metadata: {name: n1}, status: {capacity: {cpu: 64, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: n2}, status: {capacity: {cpu: 64, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: n3}, status: {capacity: {cpu: 64, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: n4}, status: {capacity: {cpu: 64, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: a}, spec: {deserved: {nvidia.com/gpu: 8}}}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: b}, spec: {deserved: {nvidia.com/gpu: 2}}}
  - {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: low}, spec: {schedulerName: volcano, queue: a, minAvailable: 1, tasks: [{name: w, replicas: 4, template: {spec: {containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 6}}}], restartPolicy: Never}}, minAvailable: 1}]}}
  - {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: borrower, annotations: {sim.pumice/submit-at: 1s}}, spec: {schedulerName: volcano, queue: b, minAvailable: 1, tasks: [{name: w, replicas: 4, template: {spec: {containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 2}}}], restartPolicy: Never}}, minAvailable: 1}]}}
  - {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: urgent, annotations: {sim.pumice/submit-at: 1m}}, spec: {schedulerName: volcano, queue: a, priorityClassName: high, tasks: [{name: w, replicas: 1, template: {spec: {containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 8}}}], restartPolicy: Never}}}]}}
expect:
  - {pods: {prefix: low-}, running: 4, evicted: 0}
  - {pods: {prefix: borrower-}, running: 4, evicted: 0}
