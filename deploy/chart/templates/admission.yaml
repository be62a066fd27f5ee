# Written by `make chart` from src/pumice/install. Change that, not this.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-set-any-user
  labels:
    app.kubernetes.io/name: pumice
rules:
- apiGroups:
  - scheduling.pumice
  resources:
  - userinfo
  verbs:
  - set
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-set-any-user
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pumice-set-any-user
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: system:kube-controller-manager
- kind: ServiceAccount
  name: cronjob-controller
  namespace: kube-system
- kind: ServiceAccount
  name: daemon-set-controller
  namespace: kube-system
- kind: ServiceAccount
  name: deployment-controller
  namespace: kube-system
- kind: ServiceAccount
  name: job-controller
  namespace: kube-system
- kind: ServiceAccount
  name: replicaset-controller
  namespace: kube-system
- kind: ServiceAccount
  name: replication-controller
  namespace: kube-system
- kind: ServiceAccount
  name: statefulset-controller
  namespace: kube-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-queue-commands
  labels:
    app.kubernetes.io/name: pumice
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - bus.volcano.sh
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - commands
      scope: '*'
  variables:
  - name: queue
    expression: object.?target.?name.orValue('')
  validations:
  - expression: |-
      object.?target.?kind.orValue('') != 'Queue'
      || (oldObject != null && object.?target == oldObject.?target && object.?action == oldObject.?action)
      || authorizer.group('scheduling.volcano.sh').resource('queues').name(variables.queue).check('update').allowed()
    messageExpression: '''a Command for the Queue '' + variables.queue + '' needs the right to update that Queue, which '' + request.userInfo.username + '' does not have'''
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-queue-commands
  labels:
    app.kubernetes.io/name: pumice
spec:
  policyName: pumice-queue-commands
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-podgroup-status
  labels:
    app.kubernetes.io/name: pumice
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - scheduling.volcano.sh
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - podgroups
      scope: '*'
  variables:
  - name: status
    expression: '[string(object.?status.?phase.orValue('''')), string(object.?status.?running.orValue(0)), string(object.?status.?succeeded.orValue(0)), string(object.?status.?failed.orValue(0))]'
  validations:
  - expression: |-
      variables.status in [['', '0', '0', '0'], ['Pending', '0', '0', '0']]
      || (oldObject != null && variables.status == [string(oldObject.?status.?phase.orValue('')), string(oldObject.?status.?running.orValue(0)), string(oldObject.?status.?succeeded.orValue(0)), string(oldObject.?status.?failed.orValue(0))])
      || authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed()
    messageExpression: '''only a scheduler may write the status of a PodGroup: leave the status out'''
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-podgroup-status
  labels:
    app.kubernetes.io/name: pumice
spec:
  policyName: pumice-podgroup-status
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-user-info
  labels:
    app.kubernetes.io/name: pumice
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
      - replicationcontrollers
      scope: '*'
    - apiGroups:
      - apps
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - daemonsets
      - deployments
      - replicasets
      - statefulsets
      scope: '*'
    - apiGroups:
      - batch
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronjobs
      - jobs
      scope: '*'
    - apiGroups:
      - batch.volcano.sh
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - cronjobs
      - jobs
      scope: '*'
    - apiGroups:
      - flow.volcano.sh
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobflows
      - jobtemplates
      scope: '*'
    - apiGroups:
      - scheduling.volcano.sh
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - podgroups
      scope: '*'
    - apiGroups:
      - scheduling.x-k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - podgroups
      scope: '*'
    - apiGroups:
      - scheduling.k8s.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - podgroups
      scope: '*'
  variables:
  - name: stated
    expression: |-
      ([[dyn(object), dyn(object).?spec.?template.orValue({}), dyn(object).?spec.?jobTemplate.orValue({}), dyn(object).?spec.?jobTemplate.?spec.?template.orValue({})]]
      + ([dyn(object).?spec.orValue({}), dyn(object).?spec.?jobTemplate.?spec.orValue({})]
        + dyn(object).?spec.?flows.orValue([]).map(flow, flow.?patch.?jobSpec.orValue({})))
        .map(job, job.?tasks.orValue(null))
        .map(tasks, tasks != null, tasks.map(task, task.?template.orValue({}))))
      .map(holders, holders.map(holder, holder.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue('')))
  - name: statedBefore
    expression: |-
      ([[dyn(oldObject), dyn(oldObject).?spec.?template.orValue({}), dyn(oldObject).?spec.?jobTemplate.orValue({}), dyn(oldObject).?spec.?jobTemplate.?spec.?template.orValue({})]]
      + ([dyn(oldObject).?spec.orValue({}), dyn(oldObject).?spec.?jobTemplate.?spec.orValue({})]
        + dyn(oldObject).?spec.?flows.orValue([]).map(flow, flow.?patch.?jobSpec.orValue({})))
        .map(job, job.?tasks.orValue(null))
        .map(tasks, tasks != null, tasks.map(task, task.?template.orValue({}))))
      .map(holders, holders.map(holder, holder.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue('')))
  - name: groups
    expression: request.userInfo.?groups.orValue([]).map(name, strings.quote(name))
  - name: trusted
    expression: authorizer.group('scheduling.pumice').resource('userinfo').check('set').allowed()
  validations:
  - expression: |-
      variables.stated.all(texts, texts.all(text, text == ''
        || (oldObject != null && variables.statedBefore.exists(before, text in before))
        || variables.trusted
        || (text.matches(r'^\s*\{\s*(?:"user"\s*:\s*"(?:[^"\\]|\\.)*"(?:\s*,\s*"groups"\s*:\s*(?:null|\[\s*(?:"(?:[^"\\]|\\.)*"\s*(?:,\s*"(?:[^"\\]|\\.)*"\s*)*)?\]))?|"groups"\s*:\s*(?:null|\[\s*(?:"(?:[^"\\]|\\.)*"\s*(?:,\s*"(?:[^"\\]|\\.)*"\s*)*)?\])\s*,\s*"user"\s*:\s*"(?:[^"\\]|\\.)*")\s*\}\s*$')
          && text.find(r'"user"\s*:\s*"(?:[^"\\]|\\.)*"').findAll(r'"(?:[^"\\]|\\.)*"')[1] == strings.quote(request.userInfo.username)
          && text.find(r'"groups"\s*:\s*(?:null|\[\s*(?:"(?:[^"\\]|\\.)*"\s*(?:,\s*"(?:[^"\\]|\\.)*"\s*)*)?\])').replace('"groups"', '', 1).findAll(r'"(?:[^"\\]|\\.)*"').all(name, name in variables.groups))))
    messageExpression: |-
      'the annotation yunikorn.apache.org/user.info must name you, and no group that you are not in, as in '
      + '{"user": ' + strings.quote(request.userInfo.username)
      + ', "groups": [' + variables.groups.join(', ') + ']}'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-user-info
  labels:
    app.kubernetes.io/name: pumice
spec:
  policyName: pumice-user-info
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-device-annotations
  labels:
    app.kubernetes.io/name: pumice
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
      scope: '*'
  variables:
  - name: keys
    expression: object.metadata.?annotations.orValue({}).filter(key, key.matches('^(hami[.]io/(.+-devices-(allocated|to-allocate)|vgpu-mig-allocations|vgpu-node|bind-phase)|volcano[.]sh/(vgpu-ids-new|devices-to-allocate|vgpu-node|bind-phase|gpu-index|gpu-assigned)|huawei[.]com/(npu-core|AscendReal))$'))
  - name: keysBefore
    expression: 'oldObject == null ? [] : oldObject.metadata.?annotations.orValue({}).filter(key, key.matches(''^(hami[.]io/(.+-devices-(allocated|to-allocate)|vgpu-mig-allocations|vgpu-node|bind-phase)|volcano[.]sh/(vgpu-ids-new|devices-to-allocate|vgpu-node|bind-phase|gpu-index|gpu-assigned)|huawei[.]com/(npu-core|AscendReal))$''))'
  validations:
  - expression: |-
      (object.spec.?nodeName.orValue('') == '' && object.spec.schedulerName != 'default-scheduler')
      || (size(variables.keys) == size(variables.keysBefore) && variables.keys.all(key,
        key in variables.keysBefore && object.metadata.annotations[key] == oldObject.metadata.annotations[key]))
      || (oldObject == null ? authorizer.group('').resource('nodes').check('create').allowed()
        : authorizer.group('').resource('pods').check('patch').allowed() || authorizer.group('').resource('pods').check('update').allowed())
    messageExpression: '''only a scheduler or a device plugin may set, change or remove these annotations: '' + (size(variables.keysBefore) > size(variables.keys) ? variables.keysBefore : variables.keys).join('', '')'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-device-annotations
  labels:
    app.kubernetes.io/name: pumice
spec:
  policyName: pumice-device-annotations
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-daemon-pods
  labels:
    app.kubernetes.io/name: pumice
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - pods
      scope: '*'
  variables:
  - name: isDaemon
    expression: object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')
  validations:
  - expression: |-
      !variables.isDaemon
      || (oldObject != null && oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet'))
      || authorizer.group('').resource('pods').check('create').allowed()
    messageExpression: '''only a controller may name a DaemonSet as the owner of a pod: leave out ownerReferences'''
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-daemon-pods
  labels:
    app.kubernetes.io/name: pumice
spec:
  policyName: pumice-daemon-pods
  validationActions:
  - Deny
