"""Configurations, in every spelling, compiled to one policy."""
