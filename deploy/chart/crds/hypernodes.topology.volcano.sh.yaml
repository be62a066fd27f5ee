# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  names:
    kind: HyperNode
    listKind: HyperNodeList
    plural: hypernodes
    singular: hypernode
    shortNames:
    - hn
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Tier
      type: integer
      jsonPath: .spec.tier
    - name: TierName
      type: string
      jsonPath: .spec.tierName
    - name: NodeCount
      type: integer
      jsonPath: .status.nodeCount
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Nodes, or HyperNodes, that share a switch.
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
              tier:
                description: The lower, the closer its members are.
                type: integer
                format: int32
                minimum: 0
              tierName:
                type: string
                maxLength: 253
              members:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      enum:
                      - Node
                      - HyperNode
                    selector:
                      type: object
                      properties:
                        exactMatch:
                          type: object
                          properties:
                            name:
                              type: string
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          required:
                          - name
                        regexMatch:
                          type: object
                          properties:
                            pattern:
                              type: string
                              minLength: 1
                          required:
                          - pattern
                        labelMatch:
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
                      x-kubernetes-validations:
                      - rule: '[has(self.exactMatch), has(self.regexMatch), has(self.labelMatch)].exists_one(given, given)'
                        message: expected exactly one of exactMatch, regexMatch and labelMatch
                  required:
                  - type
                  - selector
                maxItems: 100000
                minItems: 1
            required:
            - tier
            - members
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              nodeCount:
                type: integer
                format: int64
                minimum: 0
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
