# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: numatopologies.nodeinfo.volcano.sh
spec:
  group: nodeinfo.volcano.sh
  names:
    kind: Numatopology
    listKind: NumatopologyList
    plural: numatopologies
    singular: numatopology
    shortNames:
    - numatopo
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .spec.policies.TopologyManagerPolicy
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The CPUs of one node and their NUMA nodes, as its exporter reports them.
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
              policies:
                type: object
                additionalProperties:
                  type: string
              resReserved:
                type: object
                additionalProperties:
                  type: string
              numares:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    allocatable:
                      type: string
                    capacity:
                      type: integer
              cpuDetail:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    numa:
                      type: integer
                      format: int32
                      minimum: 0
                    socket:
                      type: integer
                      format: int32
                      minimum: 0
                    core:
                      type: integer
                      format: int32
                      minimum: 0
              podAllocations:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                    uid:
                      type: string
                    containerAllocations:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          allocations:
                            type: object
                            additionalProperties:
                              type: string
