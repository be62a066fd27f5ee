"""A Kubernetes scheduler for batch and AI work."""
