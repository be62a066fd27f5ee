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
                description: Not supported yet.
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              maxRunTime:
                description: Not supported yet.
                type: string
              budget:
                description: Not supported yet.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - rule: '!has(self.flavors)'
              message: 'is not supported yet: remove it'
              fieldPath: .flavors
            - rule: '!has(self.maxRunTime)'
              message: 'is not supported yet: remove it'
              fieldPath: .maxRunTime
            - rule: '!has(self.budget)'
              message: 'is not supported yet: remove it'
              fieldPath: .budget
