"""The scheduling cycle, and explanations of what it would do."""
