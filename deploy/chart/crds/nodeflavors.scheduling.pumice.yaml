# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeflavors.scheduling.pumice
spec:
  group: scheduling.pumice
  names:
    kind: NodeFlavor
    listKind: NodeFlavorList
    plural: nodeflavors
    singular: nodeflavor
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Labels
      type: string
      jsonPath: .spec.nodeLabels
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A name for some nodes, such as those of one GPU model.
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
              nodeLabels:
                description: A node has the flavor if it has all these labels.
                type: object
                additionalProperties:
                  type: string
                minProperties: 1
            required:
            - nodeLabels
        required:
        - spec
