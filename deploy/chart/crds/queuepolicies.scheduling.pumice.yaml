# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queuepolicies.scheduling.pumice
spec:
  group: scheduling.pumice
  names:
    kind: QueuePolicy
    listKind: QueuePolicyList
    plural: queuepolicies
    singular: queuepolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Namespaces
      type: string
      jsonPath: .spec.namespaces
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Rules for the queue of the same name, and for the queues below it.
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
              namespaces:
                description: Only their work may use the queue. Left out, any namespace's may.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              flavors:
                description: As the queue's own amounts, but counting only the pods on a flavor's nodes.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: A NodeFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    guarantee:
                      description: Kept from other queues, even while it is idle.
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    deserved:
                      description: Lent while it is idle, and taken back by reclaim. At least the guarantee.
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    capability:
                      description: Never passed. It caps the other two.
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
              maxRunTime:
                description: Not supported yet.
                type: string
              budget:
                description: Not supported yet.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - rule: '!has(self.maxRunTime)'
              message: 'is not supported yet: remove it'
              fieldPath: .maxRunTime
            - rule: '!has(self.budget)'
              message: 'is not supported yet: remove it'
              fieldPath: .budget
