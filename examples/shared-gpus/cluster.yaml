# A node with two cards under Volcano's vGPU plugin, two pods that run on it, and one that waits.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    volcano.sh/node-vgpu-register: "GPU-a,10,16000,NVIDIA-Tesla T4,true,hami-core:GPU-b,10,16000,NVIDIA-Tesla T4,true,hami-core:"
status:
  capacity: {cpu: 32, memory: 128Gi, pods: 110, volcano.sh/vgpu-number: 20, volcano.sh/vgpu-memory: 32000, volcano.sh/vgpu-cores: 200}
---
apiVersion: v1
kind: Pod
metadata:
  name: speech
  annotations: {volcano.sh/vgpu-ids-new: "GPU-a,NVIDIA,14000,30:"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: server
      resources: {limits: {volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 14000, volcano.sh/vgpu-cores: 30}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: search
  annotations: {volcano.sh/vgpu-ids-new: "GPU-b,NVIDIA,4000,80:"}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: server
      resources: {limits: {volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 4000, volcano.sh/vgpu-cores: 80}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
    - name: main
      image: jupyter
      resources: {limits: {volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 8000, volcano.sh/vgpu-cores: 25}}
