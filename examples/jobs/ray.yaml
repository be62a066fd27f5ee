# A Ray cluster that starts with its head and two workers, and grows to four where there is room.
# The ray plugin supplies the commands, and the Service tuning-head-svc.
#   pumice simulate -f examples/gpu-cluster/nodes.yaml -f examples/jobs/ray.yaml
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: tuning}
spec:
  plugins: {ray: []}
  tasks:
    - name: head
      replicas: 1
      policies:
        - {events: [PodFailed, PodEvicted], action: RestartJob}
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: head
              image: rayproject/ray:2.40.0
              resources:
                requests: {cpu: 4, memory: 16Gi}
    - name: worker
      replicas: 4
      minAvailable: 2
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: worker
              image: rayproject/ray:2.40.0-gpu
              resources:
                requests: {cpu: 8, memory: 32Gi}
                limits: {nvidia.com/gpu: 2}
