"""Kubernetes objects as typed, immutable values, and the ways in which they are read and written."""
