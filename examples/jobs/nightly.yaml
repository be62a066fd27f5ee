# A Job at two every morning in Berlin, in a queue of its own. A run is skipped if the last is still going.
#   pumice simulate -f examples/gpu-cluster/nodes.yaml -f examples/jobs/nightly.yaml --until 168h
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: nightly}
spec:
  capability: {nvidia.com/gpu: 8}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: CronJob
metadata: {name: regression}
spec:
  schedule: 0 2 * * *
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      queue: nightly
      plugins: {env: []}
      tasks:
        - name: shard
          replicas: 4
          template:
            metadata:
              annotations: {sim.pumice/run-for: 90m}
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.36.1
                  command: [sh, -c, "echo shard $VC_TASK_INDEX"]
                  resources:
                    limits: {nvidia.com/gpu: 2}
