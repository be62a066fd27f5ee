"""The offline driver: an in-memory API server, kubelets and a clock."""
