# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - pg
    - podgroup-v1beta1
  scope: Namespaced
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: MinMember
      type: integer
      jsonPath: .spec.minMember
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Place
      type: string
      jsonPath: .status.conditions[?(@.type=="InLine")].message
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Unschedulable")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Pods that are placed together or not at all.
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
              minMember:
                description: How many pods must be placed together.
                type: integer
                format: int32
                minimum: 0
              minTaskMember:
                description: The same, for each value of volcano.sh/task-spec.
                type: object
                additionalProperties:
                  type: integer
                  format: int32
                  minimum: 0
              minResources:
                description: What the queue must have room for before the group is admitted.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              queue:
                description: The queue that the group waits in.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                default: default
              priorityClassName:
                type: string
                maxLength: 253
              networkTopology:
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
              subGroupPolicy:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      maxLength: 253
                    subGroupSize:
                      type: integer
                      format: int32
                      minimum: 1
                      default: 1
                    minSubGroups:
                      type: integer
                      format: int32
                      minimum: 0
                      default: 0
                    labelSelector:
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
                    matchLabelKeys:
                      type: array
                      items:
                        type: string
                    networkTopology:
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
            default: {}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              phase:
                type: string
              running:
                type: integer
                format: int32
                minimum: 0
              succeeded:
                type: integer
                format: int32
                minimum: 0
              failed:
                type: integer
                format: int32
                minimum: 0
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    transitionID:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
