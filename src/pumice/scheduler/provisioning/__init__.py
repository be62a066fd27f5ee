"""Asking an autoscaler for all the nodes of a gang at once, by ProvisioningRequest."""
