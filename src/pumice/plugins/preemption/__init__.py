"""Plugins that say who may be evicted, and for whom."""
