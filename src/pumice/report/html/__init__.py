"""Pages: one document that holds its style, its script and its data, or that fetches the data from `run`."""
