# Each worker gets two GPUs of 40 GiB or more, on one NUMA node.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-pair}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu
            count: 2
            selectors:
              - cel: {expression: 'device.capacity["gpu.example.com"].memory.compareTo(quantity("40Gi")) >= 0'}
      constraints: [{matchAttribute: gpu.example.com/numa}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata: {annotations: {sim.pumice/run-for: 1h}}
        spec:
          restartPolicy: Never
          resourceClaims: [{name: gpus, resourceClaimTemplateName: gpu-pair}]
          containers:
            - {name: main, image: trainer, resources: {requests: {cpu: 8}, claims: [{name: gpus}]}}
