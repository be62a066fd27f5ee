# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: Queue
    listKind: QueueList
    plural: queues
    singular: queue
    shortNames:
    - q
    - queue-v1beta1
  scope: Cluster
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: Weight
      type: integer
      jsonPath: .spec.weight
    - name: CPU
      type: string
      jsonPath: .status.allocated.cpu
    - name: Memory
      type: string
      jsonPath: .status.allocated.memory
    - name: GPUs
      type: string
      jsonPath: .status.allocated.nvidia\.com/gpu
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Deserved
      type: string
      jsonPath: .spec.deserved
      priority: 1
    - name: Capability
      type: string
      jsonPath: .spec.capability
      priority: 1
    schema:
      openAPIV3Schema:
        description: A share of the cluster.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              weight:
                description: Its share of the cluster, against its siblings'.
                type: integer
                format: int32
                minimum: 1
                maximum: 65535
                default: 1
              reclaimable:
                description: Whether others may take back what it uses above its share.
                type: boolean
                default: true
              priority:
                description: A queue of higher priority is served first.
                type: integer
                format: int32
                minimum: 0
              parent:
                description: By default, root.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              capability:
                description: The most that it may use.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              deserved:
                description: Its share, as amounts.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              guarantee:
                description: What is kept for it even while it is idle.
                type: object
                properties:
                  resource:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              affinity:
                type: object
                properties:
                  nodeGroupAffinity:
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                      preferredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                  nodeGroupAntiAffinity:
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                      preferredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
              dequeueStrategy:
                type: string
                enum:
                - traverse
                - fifo
                default: traverse
              extendClusters:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    weight:
                      type: integer
                      format: int32
                    capacity:
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              type:
                type: string
                maxLength: 253
            x-kubernetes-validations:
            - rule: '!(has(self.guarantee) && has(self.guarantee.resource) && ''cpu'' in self.guarantee.resource) || !(type(self.guarantee.resource[''cpu'']) == int ? quantity(''0'').add(int(self.guarantee.resource[''cpu''])) : quantity(self.guarantee.resource[''cpu''])).isGreaterThan(has(self.deserved) && ''cpu'' in self.deserved ? (type(self.deserved[''cpu'']) == int ? quantity(''0'').add(int(self.deserved[''cpu''])) : quantity(self.deserved[''cpu''])) : quantity(''0''))'
              message: 'cpu: expected at most its deserved, which is required'
              fieldPath: .guarantee.resource
            - rule: '!(has(self.deserved) && ''cpu'' in self.deserved && has(self.capability) && ''cpu'' in self.capability) || !(type(self.deserved[''cpu'']) == int ? quantity(''0'').add(int(self.deserved[''cpu''])) : quantity(self.deserved[''cpu''])).isGreaterThan((type(self.capability[''cpu'']) == int ? quantity(''0'').add(int(self.capability[''cpu''])) : quantity(self.capability[''cpu''])))'
              message: 'cpu: expected at most its capability'
              fieldPath: .deserved
            - rule: '!(has(self.guarantee) && has(self.guarantee.resource) && ''memory'' in self.guarantee.resource) || !(type(self.guarantee.resource[''memory'']) == int ? quantity(''0'').add(int(self.guarantee.resource[''memory''])) : quantity(self.guarantee.resource[''memory''])).isGreaterThan(has(self.deserved) && ''memory'' in self.deserved ? (type(self.deserved[''memory'']) == int ? quantity(''0'').add(int(self.deserved[''memory''])) : quantity(self.deserved[''memory''])) : quantity(''0''))'
              message: 'memory: expected at most its deserved, which is required'
              fieldPath: .guarantee.resource
            - rule: '!(has(self.deserved) && ''memory'' in self.deserved && has(self.capability) && ''memory'' in self.capability) || !(type(self.deserved[''memory'']) == int ? quantity(''0'').add(int(self.deserved[''memory''])) : quantity(self.deserved[''memory''])).isGreaterThan((type(self.capability[''memory'']) == int ? quantity(''0'').add(int(self.capability[''memory''])) : quantity(self.capability[''memory''])))'
              message: 'memory: expected at most its capability'
              fieldPath: .deserved
            - rule: '!(has(self.guarantee) && has(self.guarantee.resource) && ''nvidia.com/gpu'' in self.guarantee.resource) || !(type(self.guarantee.resource[''nvidia.com/gpu'']) == int ? quantity(''0'').add(int(self.guarantee.resource[''nvidia.com/gpu''])) : quantity(self.guarantee.resource[''nvidia.com/gpu''])).isGreaterThan(has(self.deserved) && ''nvidia.com/gpu'' in self.deserved ? (type(self.deserved[''nvidia.com/gpu'']) == int ? quantity(''0'').add(int(self.deserved[''nvidia.com/gpu''])) : quantity(self.deserved[''nvidia.com/gpu''])) : quantity(''0''))'
              message: 'nvidia.com/gpu: expected at most its deserved, which is required'
              fieldPath: .guarantee.resource
            - rule: '!(has(self.deserved) && ''nvidia.com/gpu'' in self.deserved && has(self.capability) && ''nvidia.com/gpu'' in self.capability) || !(type(self.deserved[''nvidia.com/gpu'']) == int ? quantity(''0'').add(int(self.deserved[''nvidia.com/gpu''])) : quantity(self.deserved[''nvidia.com/gpu''])).isGreaterThan((type(self.capability[''nvidia.com/gpu'']) == int ? quantity(''0'').add(int(self.capability[''nvidia.com/gpu''])) : quantity(self.capability[''nvidia.com/gpu''])))'
              message: 'nvidia.com/gpu: expected at most its capability'
              fieldPath: .deserved
            default: {}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              state:
                type: string
              allocated:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              pending:
                type: integer
                format: int32
                minimum: 0
              inqueue:
                type: integer
                format: int32
                minimum: 0
              running:
                type: integer
                format: int32
                minimum: 0
              completed:
                type: integer
                format: int32
                minimum: 0
              unknown:
                type: integer
                format: int32
                minimum: 0
        x-kubernetes-validations:
        - rule: '!has(self.spec.parent) || self.metadata.name != self.spec.parent && self.metadata.name != ''root'''
          message: a queue cannot use itself as parent, and root has none
          fieldPath: .spec.parent
