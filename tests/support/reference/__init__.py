"""A plain scheduler that says what the engine must decide.

It reads manifests, judges one node at a time, keeps no cache and imports nothing from pumice.
"""
