"""Plugins that go by how nodes are wired together."""
