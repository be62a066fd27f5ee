"""What waits, in which order, and what is worth trying again."""
