"""Keeping a gang's room while its pods are replaced."""
