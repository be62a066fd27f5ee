"""Shared GPUs and NPUs: one model of cards, and an adapter for each device plugin's annotations."""
