"""Two runs of one input, side by side."""
