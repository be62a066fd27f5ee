"""The driver for a real cluster: the client, watches, writers and the lease."""
