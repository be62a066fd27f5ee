"""What installs pumice in a cluster: CRDs, access rights, the Deployment and the Helm chart, all from one source."""
