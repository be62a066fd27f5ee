# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.scheduling.pumice
spec:
  group: scheduling.pumice
  names:
    kind: Reservation
    listKind: ReservationList
    plural: reservations
    singular: reservation
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: Duration
      type: string
      jsonPath: .spec.duration
    - name: Nodes
      type: integer
      jsonPath: .spec.nodes
    - name: Queues
      type: string
      jsonPath: .spec.queues
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Nodes that are booked for a time.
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
              start:
                description: From then its nodes hold no pods but those of its queues, and DaemonSets'.
                type: string
                format: date-time
              duration:
                description: For how long, such as 48h.
                type: string
                pattern: "^([+-]?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|\u03BCs|ms|s|m|h))+))?$"
                minLength: 2
                maxLength: 64
              nodeSelector:
                description: The nodes that it may have. Left out, any.
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
              nodes:
                description: How many of those. Left out, all of them.
                type: integer
                format: int32
                minimum: 1
              queues:
                description: 'Who may use them. Left out, nobody: that is maintenance.'
                type: array
                items:
                  type: string
                  minLength: 1
              minAllocatable:
                description: Only nodes that have so much, such as 8 GPUs, will do.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              networkTopology:
                description: 'As a PodGroup''s: the nodes are in one such network domain.'
                type: object
                properties:
                  mode:
                    description: Whether the tier is a limit or a wish.
                    type: string
                    enum:
                    - hard
                    - soft
                    default: hard
                  highestTierAllowed:
                    description: The highest tier of HyperNode that the pods may span.
                    type: integer
                    format: int32
                    minimum: 0
                  highestTierName:
                    description: The same, by the tier's name.
                    type: string
                    maxLength: 253
                x-kubernetes-validations:
                - rule: '!has(self.highestTierAllowed) || self.?highestTierName.orValue('''') == '''''
                  message: must not specify 'highestTierAllowed' and 'highestTierName' simultaneously
            required:
            - start
            - duration
            x-kubernetes-validations:
            - rule: duration(self.duration) > duration('0s')
              message: expected a duration above 0
              fieldPath: .duration
            - rule: '!has(self.networkTopology) || has(self.nodes)'
              message: needs spec.nodes
              fieldPath: .networkTopology
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              phase:
                description: Refused, Confirmed, Active or Ended.
                type: string
              message:
                type: string
              nodes:
                description: Those that it holds while it is Active. Until then, those that it would take.
                type: array
                items:
                  type: string
        required:
        - spec
