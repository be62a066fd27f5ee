"""Inputs for `benchmarks.production`. Each is a generator of manifests, so that none is held in memory whole."""
