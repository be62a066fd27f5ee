apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins:
    multiPoint:
      enabled:
      - name: MinGpuMemory
      - name: ShortestFirst
      - {name: CheapNodes, weight: 5}
  pluginConfig:
  - name: CheapNodes
    args: {dearest: 500}
