# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names:
    kind: Job
    listKind: JobList
    plural: jobs
    singular: job
    shortNames:
    - vcjob
    - vj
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
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: MinAvailable
      type: integer
      jsonPath: .status.minAvailable
    - name: Pending
      type: integer
      jsonPath: .status.pending
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Succeeded
      type: integer
      jsonPath: .status.succeeded
    - name: Failed
      type: integer
      jsonPath: .status.failed
    - name: Reason
      type: string
      jsonPath: .status.state.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Retries
      type: integer
      jsonPath: .status.retryCount
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.state.message
    schema:
      openAPIV3Schema:
        description: Pods of several tasks that start together.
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
              tasks:
                description: The Job's kinds of pod.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: By default, default0, default1 and so on.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    replicas:
                      description: How many pods.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 0
                    minAvailable:
                      description: How many of them the gang needs. By default, all.
                      type: integer
                      format: int32
                      minimum: 0
                    maxRetry:
                      description: Container restarts that raise TaskFailed.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 3
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        metadata:
                          description: Labels and annotations for the task's pods.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                        spec:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            containers:
                              type: array
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  image:
                                    type: string
                                    maxLength: 4096
                              maxItems: 64
                            initContainers:
                              type: array
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                    policies:
                      description: What to do on an event or an exit code. The first match wins.
                      type: array
                      items:
                        type: object
                        properties:
                          action:
                            type: string
                            maxLength: 32
                            x-kubernetes-validations:
                            - rule: self in ['RestartJob', 'RestartTask', 'RestartPartition', 'RestartPod', 'AbortJob', 'TerminateJob', 'CompleteJob', 'ResumeJob']
                              messageExpression: '"invalid policy action ''%s'': use RestartJob, RestartTask, RestartPartition, RestartPod, AbortJob, TerminateJob, CompleteJob, ResumeJob".format([self])'
                          event:
                            type: string
                            maxLength: 32
                            x-kubernetes-validations:
                            - rule: self in ['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated']
                              messageExpression: '"invalid policy event ''%s'': use *, PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated".format([self])'
                          events:
                            type: array
                            items:
                              type: string
                              maxLength: 32
                              x-kubernetes-validations:
                              - rule: self in ['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated']
                                messageExpression: '"invalid policy event ''%s'': use *, PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated".format([self])'
                            maxItems: 16
                          exitCode:
                            description: Of the first that failed.
                            type: integer
                            format: int32
                            x-kubernetes-validations:
                            - rule: self != 0
                              message: 0 is not a valid error code
                          timeout:
                            description: Delays the action.
                            type: string
                            pattern: "^([+-]?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|\u03BCs|ms|s|m|h))+))?$"
                            format: duration
                        required:
                        - action
                        x-kubernetes-validations:
                        - rule: '!((self.?event.orValue('''') != '''' || has(self.events) && size(self.events) > 0) && has(self.exitCode))'
                          message: must not specify event and exitCode simultaneously
                        - rule: (self.?event.orValue('') != '' || has(self.events) && size(self.events) > 0) || has(self.exitCode)
                          message: either event and exitCode should be specified
                      maxItems: 32
                      x-kubernetes-validations:
                      - rule: size(self) < 2 || size(['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated'].filter(e, size(self.filter(p, (has(p.event) && p.event == e || has(p.events) && e in p.events))) > 1)) == 0
                        messageExpression: '"duplicate event %s across different policy".format([[''*'', ''PodFailed'', ''PodEvicted'', ''PodPending'', ''TaskCompleted'', ''TaskFailed'', ''Unknown'', ''JobUpdated''].filter(e, size(self.filter(p, (has(p.event) && p.event == e || has(p.events) && e in p.events))) > 1)[0]])'
                      - rule: self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))
                        message: duplicate exitCode
                      - rule: '!self.exists(p, (has(p.event) && p.event == ''*'' || has(p.events) && ''*'' in p.events)) || self.all(p, p.?event.orValue(''*'') == ''*'' && (!has(p.events) || p.events.all(e, e == ''*'')))'
                        message: if there's * here, no other policy should be here
                    dependsOn:
                      description: Tasks that must be ready before this one's pods are made.
                      type: object
                      properties:
                        name:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                          maxItems: 256
                        iteration:
                          type: string
                          enum:
                          - ''
                          - any
                          - all
                    partitionPolicy:
                      type: object
                      properties:
                        totalPartitions:
                          type: integer
                          format: int32
                          minimum: 1
                        partitionSize:
                          type: integer
                          format: int32
                          minimum: 1
                        minPartitions:
                          type: integer
                          format: int32
                          minimum: 0
                          default: 0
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
                      required:
                      - totalPartitions
                      - partitionSize
                    topologyPolicy:
                      description: The NUMA policy.
                      type: string
                      enum:
                      - none
                      - best-effort
                      - restricted
                      - single-numa-node
                  x-kubernetes-validations:
                  - rule: '!has(self.minAvailable) || self.minAvailable <= self.replicas'
                    messageExpression: '"''minAvailable'' is greater than ''replicas'': %d > %d".format([self.minAvailable, self.replicas])'
                    fieldPath: .minAvailable
                  - rule: '!has(self.partitionPolicy) || self.replicas == self.partitionPolicy.totalPartitions * self.partitionPolicy.partitionSize'
                    message: '''Replicas'' are not equal to TotalPartitions*PartitionSize'
                    fieldPath: .replicas
                  - rule: '!has(self.partitionPolicy) || !has(self.minAvailable) || self.partitionPolicy.minPartitions == 0 || self.minAvailable == self.partitionPolicy.minPartitions * self.partitionPolicy.partitionSize'
                    message: '''MinAvailable'' is not equal to MinPartitions*PartitionSize'
                    fieldPath: .minAvailable
                  - rule: '!has(self.name) || !has(self.dependsOn) || !has(self.dependsOn.name) || !(self.name in self.dependsOn.name)'
                    message: job has dependencies between tasks, but doesn't form a directed acyclic graph(DAG)
                    fieldPath: .dependsOn
                maxItems: 256
                x-kubernetes-validations:
                - rule: size([self.map(t, has(t.name), t.name)].map(all, all.filter(n, all.indexOf(n) != all.lastIndexOf(n)))[0]) == 0
                  messageExpression: '"duplicated task name %s".format([[self.map(t, has(t.name), t.name)].map(all, all.filter(n, all.indexOf(n) != all.lastIndexOf(n)))[0][0]])'
                - rule: self.map(t, t.replicas).sum() <= 150000
                  message: expected 150000 replicas at most in all
              queue:
                description: The queue that the Job waits in.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                default: default
              schedulerName:
                description: For templates that name none.
                type: string
                maxLength: 63
                default: volcano
              priorityClassName:
                description: For the PodGroup, and for templates that name none.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              minAvailable:
                description: How many pods must be placed together. By default, the sum of the tasks'.
                type: integer
                format: int32
                minimum: 0
              minSuccess:
                description: The Job completes as soon as this many pods have succeeded.
                type: integer
                format: int32
                minimum: 1
              maxRetry:
                description: How many runs the Job gets, counting the first.
                type: integer
                format: int32
                minimum: 0
                default: 3
              ttlSecondsAfterFinished:
                description: Deletes a finished Job that much later.
                type: integer
                format: int32
                minimum: 0
              runningEstimate:
                description: How long the Job is expected to run.
                type: string
              policies:
                description: What to do on an event or an exit code. The first match wins.
                type: array
                items:
                  type: object
                  properties:
                    action:
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self in ['RestartJob', 'RestartTask', 'RestartPartition', 'RestartPod', 'AbortJob', 'TerminateJob', 'CompleteJob', 'ResumeJob']
                        messageExpression: '"invalid policy action ''%s'': use RestartJob, RestartTask, RestartPartition, RestartPod, AbortJob, TerminateJob, CompleteJob, ResumeJob".format([self])'
                    event:
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                      - rule: self in ['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated']
                        messageExpression: '"invalid policy event ''%s'': use *, PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated".format([self])'
                    events:
                      type: array
                      items:
                        type: string
                        maxLength: 32
                        x-kubernetes-validations:
                        - rule: self in ['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated']
                          messageExpression: '"invalid policy event ''%s'': use *, PodFailed, PodEvicted, PodPending, TaskCompleted, TaskFailed, Unknown, JobUpdated".format([self])'
                      maxItems: 16
                    exitCode:
                      description: Of the first that failed.
                      type: integer
                      format: int32
                      x-kubernetes-validations:
                      - rule: self != 0
                        message: 0 is not a valid error code
                    timeout:
                      description: Delays the action.
                      type: string
                      pattern: "^([+-]?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|\u03BCs|ms|s|m|h))+))?$"
                      format: duration
                  required:
                  - action
                  x-kubernetes-validations:
                  - rule: '!((self.?event.orValue('''') != '''' || has(self.events) && size(self.events) > 0) && has(self.exitCode))'
                    message: must not specify event and exitCode simultaneously
                  - rule: (self.?event.orValue('') != '' || has(self.events) && size(self.events) > 0) || has(self.exitCode)
                    message: either event and exitCode should be specified
                maxItems: 32
                x-kubernetes-validations:
                - rule: size(self) < 2 || size(['*', 'PodFailed', 'PodEvicted', 'PodPending', 'TaskCompleted', 'TaskFailed', 'Unknown', 'JobUpdated'].filter(e, size(self.filter(p, (has(p.event) && p.event == e || has(p.events) && e in p.events))) > 1)) == 0
                  messageExpression: '"duplicate event %s across different policy".format([[''*'', ''PodFailed'', ''PodEvicted'', ''PodPending'', ''TaskCompleted'', ''TaskFailed'', ''Unknown'', ''JobUpdated''].filter(e, size(self.filter(p, (has(p.event) && p.event == e || has(p.events) && e in p.events))) > 1)[0]])'
                - rule: self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))
                  message: duplicate exitCode
                - rule: '!self.exists(p, (has(p.event) && p.event == ''*'' || has(p.events) && ''*'' in p.events)) || self.all(p, p.?event.orValue(''*'') == ''*'' && (!has(p.events) || p.events.all(e, e == ''*'')))'
                  message: if there's * here, no other policy should be here
              plugins:
                description: Each plugin's name, with its flags.
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
                  nullable: true
                maxProperties: 32
                x-kubernetes-validations:
                - rule: self.all(name, name in ['env', 'svc', 'ssh', 'mpi', 'pytorch', 'tensorflow', 'ray', 'hcclrank'])
                  messageExpression: '"unable to find job plugin ''%s'': use env, svc, ssh, mpi, pytorch, tensorflow, ray, hcclrank".format([self.filter(name, !(name in [''env'', ''svc'', ''ssh'', ''mpi'', ''pytorch'', ''tensorflow'', ''ray'', ''hcclrank'']))[0]])'
              volumes:
                description: Mounted in every ordinary container.
                type: array
                items:
                  type: object
                  properties:
                    mountPath:
                      type: string
                      maxLength: 4096
                      pattern: ^[^:]+$
                    volumeClaimName:
                      description: A claim to use.
                      type: string
                      maxLength: 253
                    volumeClaim:
                      description: The spec of a claim to make.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - mountPath
                  x-kubernetes-validations:
                  - rule: has(self.volumeClaim) || self.?volumeClaimName.orValue('') != ''
                    message: either VolumeClaim or VolumeClaimName must be specified
                  - rule: '!has(self.volumeClaim) || !has(self.volumeClaimName) || self.volumeClaimName.matches(''^$|-pvc-[a-z0-9]{12}$'')'
                    message: give VolumeClaimName to use a claim, or VolumeClaim to make one, but not both
                maxItems: 64
                x-kubernetes-validations:
                - rule: self.all(v, self.exists_one(w, w.mountPath == v.mountPath))
                  message: duplicated mountPath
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
            x-kubernetes-validations:
            - rule: has(self.tasks) && size(self.tasks) > 0
              message: No task specified in job spec
              fieldPath: .tasks
            - rule: '!has(self.tasks) || !has(self.minAvailable) || self.minAvailable <= self.tasks.map(t, t.replicas).sum()'
              messageExpression: '"job ''minAvailable'' should not be greater than total replicas in tasks: %d > %d".format([self.minAvailable, self.tasks.map(t, t.replicas).sum()])'
              fieldPath: .minAvailable
            - rule: '!has(self.tasks) || !has(self.plugins) || !(''mpi'' in self.plugins) || self.plugins.mpi != [] || self.tasks.exists(t, has(t.name) && t.name == ''master'')'
              message: 'The specified mpi master task was not found: ''master'''
              fieldPath: .plugins
            - rule: 'has(self.tasks) && size(self.tasks) > 0 ? has(oldSelf.tasks) && size(oldSelf.tasks) > 0 && (size(self.tasks) != size(oldSelf.tasks) || self.tasks == oldSelf.tasks || self.tasks.map(it, it.?name) == oldSelf.tasks.map(it, it.?name) && self.tasks.map(it, it.?maxRetry) == oldSelf.tasks.map(it, it.?maxRetry) && self.tasks.map(it, it.?policies) == oldSelf.tasks.map(it, it.?policies) && self.tasks.map(it, it.?dependsOn) == oldSelf.tasks.map(it, it.?dependsOn) && self.tasks.map(it, it.?partitionPolicy) == oldSelf.tasks.map(it, it.?partitionPolicy) && self.tasks.map(it, it.?topologyPolicy) == oldSelf.tasks.map(it, it.?topologyPolicy) && self.tasks.map(it, (it.?template.?spec.?containers.hasValue() ? it.template.spec.containers.map(c, c.?image) : [])) == oldSelf.tasks.map(it, (it.?template.?spec.?containers.hasValue() ? it.template.spec.containers.map(c, c.?image) : []))) : !(has(oldSelf.tasks) && size(oldSelf.tasks) > 0)'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .tasks
            - rule: 'has(self.queue) ? has(oldSelf.queue) && (self.queue == oldSelf.queue) : !(has(oldSelf.queue))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .queue
            - rule: 'has(self.schedulerName) ? has(oldSelf.schedulerName) && (self.schedulerName == oldSelf.schedulerName) : !(has(oldSelf.schedulerName))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .schedulerName
            - rule: 'has(self.minSuccess) ? has(oldSelf.minSuccess) && (self.minSuccess == oldSelf.minSuccess) : !(has(oldSelf.minSuccess))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .minSuccess
            - rule: 'has(self.maxRetry) ? has(oldSelf.maxRetry) && (self.maxRetry == oldSelf.maxRetry) : !(has(oldSelf.maxRetry))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .maxRetry
            - rule: 'has(self.ttlSecondsAfterFinished) ? has(oldSelf.ttlSecondsAfterFinished) && (self.ttlSecondsAfterFinished == oldSelf.ttlSecondsAfterFinished) : !(has(oldSelf.ttlSecondsAfterFinished))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .ttlSecondsAfterFinished
            - rule: 'has(self.policies) && size(self.policies) > 0 ? has(oldSelf.policies) && size(oldSelf.policies) > 0 && (self.policies == oldSelf.policies) : !(has(oldSelf.policies) && size(oldSelf.policies) > 0)'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .policies
            - rule: 'has(self.plugins) && size(self.plugins) > 0 ? has(oldSelf.plugins) && size(oldSelf.plugins) > 0 && (self.plugins == oldSelf.plugins) : !(has(oldSelf.plugins) && size(oldSelf.plugins) > 0)'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .plugins
            - rule: 'has(self.volumes) && size(self.volumes) > 0 ? has(oldSelf.volumes) && size(oldSelf.volumes) > 0 && (self.volumes == oldSelf.volumes || self.volumes.map(it, it.mountPath) == oldSelf.volumes.map(it, it.mountPath) && self.volumes.map(it, has(it.volumeClaim)) == oldSelf.volumes.map(it, has(it.volumeClaim)) && self.volumes.map(it, has(it.volumeClaim) ? '''' : it.?volumeClaimName.orValue('''')) == oldSelf.volumes.map(it, has(it.volumeClaim) ? '''' : it.?volumeClaimName.orValue(''''))) : !(has(oldSelf.volumes) && size(oldSelf.volumes) > 0)'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .volumes
            - rule: 'has(self.networkTopology) ? has(oldSelf.networkTopology) && (self.networkTopology == oldSelf.networkTopology) : !(has(oldSelf.networkTopology))'
              message: job updates may not change fields other than minAvailable, priorityClassName, tasks[*].replicas and tasks[*].minAvailable
              fieldPath: .networkTopology
            - rule: 'has(self.tasks) && size(self.tasks) > 0 ? has(oldSelf.tasks) && size(oldSelf.tasks) > 0 && (size(self.tasks) == size(oldSelf.tasks)) : !(has(oldSelf.tasks) && size(oldSelf.tasks) > 0)'
              message: job updates may not add or remove tasks
              fieldPath: .tasks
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
              pending:
                type: integer
                format: int32
                minimum: 0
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
              terminating:
                type: integer
                format: int32
                minimum: 0
              unknown:
                type: integer
                format: int32
                minimum: 0
              minAvailable:
                type: integer
                format: int32
                minimum: 0
              version:
                type: integer
                format: int32
                minimum: 0
              retryCount:
                type: integer
                format: int32
                minimum: 0
              runningDuration:
                type: string
              controlledResources:
                type: object
                additionalProperties:
                  type: string
        required:
        - spec
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: 'validate failed: a Job''s name may have 63 characters at most'
        - rule: size(self.metadata.name) > 63 || !has(self.spec.tasks) || self.spec.tasks.all(t, size(self.metadata.name) + size(t.?name.orValue('default0')) + 3 + size([10, 100, 1000, 10000, 100000].filter(n, t.replicas > n)) <= 63)
          message: 'validate failed: the pod name JOB-TASK-INDEX has over 63 characters'
          fieldPath: .spec.tasks
