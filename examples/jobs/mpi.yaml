# A launcher that starts once its workers are up, reaches them over ssh, and ends the Job when it succeeds.
#   pumice simulate -f examples/gpu-cluster/nodes.yaml -f examples/jobs/mpi.yaml
# On a cluster, use an image of yours that has Open MPI and sshd.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: solver}
spec:
  plugins: {mpi: [--master=launcher]}
  tasks:
    - name: launcher
      replicas: 1
      dependsOn: {name: [worker]}
      policies:
        - {event: TaskCompleted, action: CompleteJob}
        - {event: PodFailed, action: RestartJob}
      template:
        metadata:
          annotations: {sim.pumice/run-for: 20m}
        spec:
          restartPolicy: Never
          containers:
            - name: launcher
              image: example.com/solver:1
              command: [sh, -c, "mpirun --allow-run-as-root --host $MPI_HOST hostname"]
              resources:
                requests: {cpu: 1, memory: 1Gi}
    - name: worker
      replicas: 4
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: worker
              image: example.com/solver:1
              command: [sh, -c, "mkdir -p /run/sshd && exec /usr/sbin/sshd -D"]
              readinessProbe:
                tcpSocket: {port: 22}
              resources:
                requests: {cpu: 16, memory: 32Gi}
