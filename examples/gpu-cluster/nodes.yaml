# Four nodes of 8 GPUs, one of them cordoned for repair, and one with no GPUs.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels:
    kubernetes.io/hostname: gpu-1
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels:
    kubernetes.io/hostname: gpu-2
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels:
    kubernetes.io/hostname: gpu-3
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels:
    kubernetes.io/hostname: gpu-4
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
spec:
  unschedulable: true  # cordoned, as by `kubectl cordon gpu-4`
status:
  capacity: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels:
    kubernetes.io/hostname: cpu-1
status:
  capacity: {cpu: "32", memory: 128Gi, pods: "110"}
