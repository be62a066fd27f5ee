"""Plugins that divide the cluster among queues, and put jobs in order."""
