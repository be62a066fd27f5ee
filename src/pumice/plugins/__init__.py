"""Filters and scores, a file for each."""
