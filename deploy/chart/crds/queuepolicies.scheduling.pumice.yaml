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
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Namespaces
      type: string
      jsonPath: .spec.namespaces
    - name: MaxRunTime
      type: string
      jsonPath: .spec.maxRunTime
    - name: Budget
      type: number
      jsonPath: .spec.budget.hours
    - name: Used
      type: number
      jsonPath: .status.budget.usedHours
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
                description: A job that has run for so long is evicted, such as 168h.
                type: string
                pattern: "^([+-]?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|\u03BCs|ms|s|m|h))+))?$"
                maxLength: 32
                x-kubernetes-validations:
                - rule: duration(self) > duration('0s')
                  message: must be above 0
              budget:
                description: Once it is spent, the queue starts nothing until the next period.
                type: object
                properties:
                  resource:
                    type: string
                    maxLength: 317
                    minLength: 1
                    default: nvidia.com/gpu
                  hours:
                    type: number
                    minimum: 0
                  per:
                    description: By the calendar, in UTC. A week begins on Monday.
                    type: string
                    enum:
                    - week
                    - month
                required:
                - hours
                - per
          status:
            type: object
            properties:
              budget:
                type: object
                properties:
                  resource:
                    type: string
                  usedHours:
                    type: number
                  since:
                    type: string
                    format: date-time
                  asOf:
                    type: string
                    format: date-time
                  renewsAt:
                    type: string
                    format: date-time
                required:
                - resource
                - usedHours
                - since
                - asOf
                - renewsAt
