"""Where a pod's volumes let it run, and which volumes it is given."""
