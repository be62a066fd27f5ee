"""Asking services outside the process, from an engine that does no I/O."""
