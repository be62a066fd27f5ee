"""Defragmentation: moving small pods together, so that a large job can start."""
