# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterusagerecords.scheduling.pumice
spec:
  group: scheduling.pumice
  names:
    kind: ClusterUsageRecord
    listKind: ClusterUsageRecordList
    plural: clusterusagerecords
    singular: clusterusagerecord
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Since
      type: string
      jsonPath: .spec.since
    - name: Until
      type: string
      jsonPath: .spec.until
    schema:
      openAPIV3Schema:
        description: 'About a day of the cluster''s accounts. Read them with: pumice usage'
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
            x-kubernetes-preserve-unknown-fields: true
            properties:
              version:
                description: Of the rows. A pumice leaves out the records of a version that it does not know.
                type: integer
                format: int32
                minimum: 1
              pool:
                type: string
              began:
                type: string
                format: date-time
              since:
                type: string
                format: date-time
              until:
                type: string
                format: date-time
              use:
                description: GPU-seconds, by the day in UTC.
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    day:
                      type: string
                    queue:
                      type: string
                    namespace:
                      type: string
                    flavor:
                      type: string
                    allocated:
                      type: number
                    lost:
                      type: number
                    startUp:
                      type: number
                    entitled:
                      type: number
                    borrowed:
                      type: number
                    waitSeconds:
                      type: number
                    longestWaitSeconds:
                      type: number
                    jobs:
                      type: integer
                      format: int32
                      minimum: 0
                  required:
                  - day
                  - queue
              capacity:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    day:
                      type: string
                    total:
                      type: number
                    down:
                      type: number
                    reserved:
                      type: number
                    idleWhileJobsWaited:
                      type: number
                  required:
                  - day
