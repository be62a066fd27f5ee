"""Importers of job logs: Slurm's `sacct` and plain CSV, to traces that `simulate` plays."""
