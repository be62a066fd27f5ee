# The model of a pool that grows from no nodes to four.
apiVersion: v1
kind: Node
metadata:
  name: h100
  labels: {kubernetes.io/hostname: h100, pool: h100}
  annotations:
    sim.pumice/scale-up-to: "4"
    sim.pumice/scale-up-takes: 5m
status:
  capacity: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
