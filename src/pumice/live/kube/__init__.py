"""Talking to the API server: the client, informers and the Lease."""
