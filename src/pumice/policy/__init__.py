"""Configurations, in every spelling, compiled to one policy."""

from pumice.policy.loading import load_policy

__all__ = ["load_policy"]
