# Only a100 has the memory for the two training pods, and the shorter takes it first. The web pod goes to cheap t4.
apiVersion: v1
kind: Node
metadata:
  name: a100
  labels: {nvidia.com/gpu.memory: "81920", example.com/cents-per-hour: "400"}
status:
  capacity: {cpu: 32, memory: 128Gi, pods: 110, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Node
metadata:
  name: t4
  labels: {nvidia.com/gpu.memory: "15360", example.com/cents-per-hour: "50"}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: long
  annotations: {example.com/min-gpu-memory-mib: "40960", example.com/minutes: "60", sim.pumice/run-for: 60m}
spec:
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: short
  annotations: {example.com/min-gpu-memory-mib: "40960", example.com/minutes: "5", sim.pumice/run-for: 5m}
spec:
  containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers: [{name: main, image: busybox, resources: {requests: {cpu: 2}}}]
