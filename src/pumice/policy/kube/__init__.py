"""The KubeSchedulerConfiguration."""
