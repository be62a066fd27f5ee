# Written by `make chart` from src/pumice/install. Change that, not this.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-view
  labels:
    app.kubernetes.io/name: pumice
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - batch.volcano.sh
  resources:
  - cronjobs
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - bus.volcano.sh
  resources:
  - commands
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - flow.volcano.sh
  resources:
  - jobflows
  - jobtemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.pumice
  resources:
  - clusterusagerecords
  - nodeflavors
  - queuepolicies
  - reservations
  - usagerecords
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  - queues
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-edit
  labels:
    app.kubernetes.io/name: pumice
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
rules:
- apiGroups:
  - batch.volcano.sh
  resources:
  - cronjobs
  - jobs
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - bus.volcano.sh
  resources:
  - commands
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - flow.volcano.sh
  resources:
  - jobflows
  - jobtemplates
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
