"""Controllers: pure functions from the objects as they are to the writes that are due."""
