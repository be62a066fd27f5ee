# Written by `make chart` from src/pumice/install. Change that, not this.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-scheduler
  labels:
    app.kubernetes.io/name: pumice
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  - namespaces
  - replicationcontrollers
  - resourcequotas
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - pods/binding
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - podtemplates
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - bus.volcano.sh
  resources:
  - commands
  verbs:
  - create
- apiGroups:
  - custom.metrics.k8s.io
  resources:
  - nodes/node_cpu_usage_avg
  - nodes/node_memory_usage_avg
  verbs:
  - get
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  - cohorts
  - localqueues
  - resourceflavors
  - topologies
  - workloadpriorityclasses
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - nodeinfo.volcano.sh
  resources:
  - numatopologies
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims/binding
  - resourceclaims/status
  verbs:
  - patch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  - priorityclasses
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - scheduling.pumice
  resources:
  - clusterusagerecords
  - usagerecords
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.pumice
  resources:
  - nodeflavors
  - queuepolicies
  - reservations
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.pumice
  resources:
  - queuepolicies/status
  - reservations/status
  verbs:
  - patch
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  - queues
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues
  verbs:
  - create
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues/status
  verbs:
  - patch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  - csinodes
  - csistoragecapacities
  - storageclasses
  - volumeattachments
  verbs:
  - list
  - watch
- apiGroups:
  - topology.volcano.sh
  resources:
  - hypernodes
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-scheduler
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pumice-scheduler
subjects:
- kind: ServiceAccount
  name: pumice
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pumice
subjects:
- kind: ServiceAccount
  name: pumice
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pumice-leader-election
  labels:
    app.kubernetes.io/name: pumice
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: pumice
        namespace: '{{ .Release.Namespace }}'
    resourceRules:
    - verbs:
      - '*'
      apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      namespaces:
      - '{{ .Release.Namespace }}'
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pumice
  labels:
    app.kubernetes.io/name: pumice
spec:
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 800
  distinguisherMethod:
    type: ByNamespace
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: pumice
        namespace: '{{ .Release.Namespace }}'
    resourceRules:
    - verbs:
      - '*'
      apiGroups:
      - '*'
      resources:
      - '*'
      namespaces:
      - '*'
      clusterScope: true
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pumice
  labels:
    app.kubernetes.io/name: pumice
value: 1000000000
