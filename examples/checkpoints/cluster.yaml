# For the simulation only: two nodes, of which one is down for an hour, and shared storage.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations: {sim.pumice/outages: 2h-3h}
status:
  capacity: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  capacity: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: nfs.csi.k8s.io
