"""Sending the engine's effects to the API server and to extenders."""
