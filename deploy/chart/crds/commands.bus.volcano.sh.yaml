# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commands.bus.volcano.sh
spec:
  group: bus.volcano.sh
  names:
    kind: Command
    listKind: CommandList
    plural: commands
    singular: command
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Action
      type: string
      jsonPath: .action
    - name: Kind
      type: string
      jsonPath: .target.kind
    - name: Target
      type: string
      jsonPath: .target.name
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Acts once on a Job or a Queue.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          action:
            type: string
          reason:
            type: string
          message:
            type: string
          target:
            type: object
            properties:
              apiVersion:
                type: string
              kind:
                type: string
              name:
                type: string
              uid:
                type: string
              controller:
                type: boolean
              blockOwnerDeletion:
                type: boolean
            required:
            - apiVersion
            - kind
            - name
            - uid
        required:
        - action
        - target
        x-kubernetes-validations:
        - rule: self.target.kind in ['Job', 'Queue']
          message: expected Job or Queue
          fieldPath: .target.kind
        - rule: self.target.kind != 'Job' || self.action in ['RestartJob', 'RestartTask', 'RestartPartition', 'RestartPod', 'AbortJob', 'TerminateJob', 'CompleteJob', 'ResumeJob']
          message: expected RestartJob, RestartTask, RestartPartition, RestartPod, AbortJob, TerminateJob, CompleteJob or ResumeJob
          fieldPath: .action
        - rule: self.target.kind != 'Queue' || self.action in ['OpenQueue', 'CloseQueue']
          message: expected OpenQueue or CloseQueue
          fieldPath: .action
