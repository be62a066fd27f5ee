"""Plugins that judge a node by itself and by what runs on it."""
