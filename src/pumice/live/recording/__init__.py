"""Saving a cluster: snapshots and recordings."""
