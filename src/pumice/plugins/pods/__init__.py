"""Plugins that judge a node by where other pods are."""
