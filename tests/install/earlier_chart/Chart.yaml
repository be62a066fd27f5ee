# As the first release shipped it, for the tests of upgrading. Do not bring it up to date.
apiVersion: v2
name: pumice
description: A Kubernetes scheduler for batch and AI work that runs offline on files as it does live
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.30.0-0'
