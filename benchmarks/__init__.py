"""Measurements of pumice beside its peers. Run them with `make bench`."""
