"""A cluster in memory: the API server, kubelets and Kubernetes' own controllers."""
