# As the first release shipped it, for the tests of upgrading. Do not bring it up to date.

# Built from the Dockerfile.
image: pumice:0.1.0

# As in a pod.
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# False leaves Jobs to an existing Volcano.
controllers: true

# Each configuration's text, by file name.
config: {}

# More flags for `pumice run`.
extraArgs: []

# As in a container.
resources:
  requests:
    cpu: 500m
    memory: 512Mi

# As in a pod.
nodeSelector: {}

# As in a pod.
tolerations: []
