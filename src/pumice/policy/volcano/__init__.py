"""Volcano's scheduler configuration."""
