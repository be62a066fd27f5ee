"""The metrics that pumice serves, and the node usage that it reads."""
