# Written by `make chart` from src/pumice/install. Change that, not this.

# Built from the Dockerfile.
image: pumice:0.1.0

# As in a pod.
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# False leaves Jobs to an existing Volcano.
controllers: true

# True lets pumice resume suspended jobs, which the preset `kueue` needs.
kueue: false

# Each configuration's text, by file name. With none, the ConfigMap stays as it is.
config: {}

# More flags for `pumice run`.
extraArgs: []

# As in a container.
resources:
  requests:
    cpu: 500m
    memory: 512Mi

# As in a pod. On OpenShift, set runAsUser and runAsGroup to null.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# As in a pod.
nodeSelector: {}

# As in a pod.
tolerations: []
