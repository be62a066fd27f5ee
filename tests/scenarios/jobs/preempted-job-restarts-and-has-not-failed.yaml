about: A Job that restarts on an eviction and terminates on a failure is preempted. It restarts, and completes.
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: n1},
     status: {capacity: {cpu: "2", memory: 8Gi, pods: "110", nvidia.com/gpu: "4"}}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    metadata: {name: train}
    spec:
      policies: [{event: PodEvicted, action: RestartJob}, {event: PodFailed, action: TerminateJob}]
      tasks:
        - name: w
          replicas: 2
          template:
            metadata: {annotations: {sim.pumice/run-for: 1h}}
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 15
              containers: [{name: main, image: work, resources: {limits: {nvidia.com/gpu: 1}}}]
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    metadata: {name: urgent, annotations: {sim.pumice/submit-at: 5m}}
    spec:
      priorityClassName: high
      tasks:
        - name: w
          replicas: 1
          template:
            metadata: {annotations: {sim.pumice/run-for: 1m}}
            spec:
              restartPolicy: Never
              containers: [{name: main, image: work, resources: {limits: {nvidia.com/gpu: 4}}}]
expect:
  - pods: {prefix: train-}
    evicted: 2
    succeeded: 2
  - object: {kind: Job, name: train}
    fields: {status.state.phase: Completed, status.retryCount: 1}
