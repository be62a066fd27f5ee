"""The Python API. Its names are imported from `pumice` itself."""
