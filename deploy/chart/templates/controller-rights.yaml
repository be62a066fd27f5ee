# Written by `make chart` from src/pumice/install. Change that, not this.
{{- if .Values.controllers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-controllers
  labels:
    app.kubernetes.io/name: pumice
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  - pods
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  - services
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - batch.volcano.sh
  resources:
  - cronjobs
  verbs:
  - list
  - watch
- apiGroups:
  - batch.volcano.sh
  resources:
  - cronjobs/finalizers
  - jobs/finalizers
  verbs:
  - update
- apiGroups:
  - batch.volcano.sh
  resources:
  - cronjobs/status
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - bus.volcano.sh
  resources:
  - commands
  verbs:
  - delete
  - list
  - watch
- apiGroups:
  - flow.volcano.sh
  resources:
  - jobflows
  - jobtemplates
  verbs:
  - list
  - watch
- apiGroups:
  - flow.volcano.sh
  resources:
  - jobflows/finalizers
  verbs:
  - update
- apiGroups:
  - flow.volcano.sh
  resources:
  - jobflows/status
  - jobtemplates/status
  verbs:
  - patch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  - pytorchjobs
  verbs:
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - create
  - delete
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
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - list
  - watch
- apiGroups:
  - topology.volcano.sh
  resources:
  - hypernodes
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - topology.volcano.sh
  resources:
  - hypernodes/status
  verbs:
  - patch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - list
  - watch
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
  name: pumice-controllers
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pumice-controllers
subjects:
- kind: ServiceAccount
  name: pumice
  namespace: '{{ .Release.Namespace }}'
{{- if .Values.kueue }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-kueue
  labels:
    app.kubernetes.io/name: pumice
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - patch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  - pytorchjobs
  verbs:
  - patch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - patch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  verbs:
  - patch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - patch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-kueue
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pumice-kueue
subjects:
- kind: ServiceAccount
  name: pumice
  namespace: '{{ .Release.Namespace }}'
{{- end }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-set-any-user-volcano
  labels:
    app.kubernetes.io/name: pumice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pumice-set-any-user
subjects:
- kind: ServiceAccount
  name: volcano-controllers
  namespace: volcano-system
{{- end }}
