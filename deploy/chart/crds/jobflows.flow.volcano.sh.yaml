# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobflows.flow.volcano.sh
spec:
  group: flow.volcano.sh
  names:
    kind: JobFlow
    listKind: JobFlowList
    plural: jobflows
    singular: jobflow
    shortNames:
    - jf
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.state.phase
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Running
      type: string
      jsonPath: .status.runningJobs
      priority: 1
    schema:
      openAPIV3Schema:
        description: Jobs that run one after another.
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
              flows:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: A JobTemplate.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    dependsOn:
                      type: object
                      properties:
                        targets:
                          description: Flows that must complete first.
                          type: array
                          items:
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          maxItems: 1000
                        probe:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    patch:
                      type: object
                      properties:
                        jobSpec:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  x-kubernetes-validations:
                  - rule: '!has(self.dependsOn) || !has(self.dependsOn.targets) || !(self.name in self.dependsOn.targets)'
                    message: the flows are not a DAG, as they form a cycle
                    fieldPath: .dependsOn
                maxItems: 1000
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
              jobRetainPolicy:
                description: What becomes of the Jobs once all have completed.
                type: string
                enum:
                - retain
                - delete
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              state:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  phase:
                    type: string
                  reason:
                    type: string
                  message:
                    type: string
                  lastTransitionTime:
                    type: string
                    format: date-time
              pendingJobs:
                type: array
                items:
                  type: string
              runningJobs:
                type: array
                items:
                  type: string
              completedJobs:
                type: array
                items:
                  type: string
              failedJobs:
                type: array
                items:
                  type: string
              terminatedJobs:
                type: array
                items:
                  type: string
              unKnowJobs:
                type: array
                items:
                  type: string
