# Twenty nodes of 8 GPUs for training, and four whose cards are shared by Volcano's vGPU plugin.
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-1}
    status: &train {capacity: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}}
  - metadata: {name: gpu-2}
    status: *train
  - metadata: {name: gpu-3}
    status: *train
  - metadata: {name: gpu-4}
    status: *train
  - metadata: {name: gpu-5}
    status: *train
  - metadata: {name: gpu-6}
    status: *train
  - metadata: {name: gpu-7}
    status: *train
  - metadata: {name: gpu-8}
    status: *train
  - metadata: {name: gpu-9}
    status: *train
  - metadata: {name: gpu-10}
    status: *train
  - metadata: {name: gpu-11}
    status: *train
  - metadata: {name: gpu-12}
    status: *train
  - metadata: {name: gpu-13}
    status: *train
  - metadata: {name: gpu-14}
    status: *train
  - metadata: {name: gpu-15}
    status: *train
  - metadata: {name: gpu-16}
    status: *train
  - metadata: {name: gpu-17}
    status: *train
  - metadata: {name: gpu-18}
    status: *train
  - metadata: {name: gpu-19}
    status: *train
  - metadata: {name: gpu-20}
    status: *train
  - metadata:
      name: shared-1
      annotations: &cards
        volcano.sh/node-vgpu-register: "GPU-0,10,24000,NVIDIA-L4,true,hami-core:\
          GPU-1,10,24000,NVIDIA-L4,true,hami-core:\
          GPU-2,10,24000,NVIDIA-L4,true,hami-core:\
          GPU-3,10,24000,NVIDIA-L4,true,hami-core:"
    status: &shared
      capacity: {cpu: 48, memory: 192Gi, pods: 110,
                 volcano.sh/vgpu-number: 40, volcano.sh/vgpu-memory: 96000, volcano.sh/vgpu-cores: 400}
  - metadata:
      name: shared-2
      annotations: *cards
    status: *shared
  - metadata:
      name: shared-3
      annotations: *cards
    status: *shared
  - metadata:
      name: shared-4
      annotations: *cards
    status: *shared
