"""Holding room for a blocked job, and letting others use it only if they will have ended in time."""
