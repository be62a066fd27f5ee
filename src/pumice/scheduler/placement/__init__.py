"""Finding nodes for a pod, a subgroup or a gang's minimum."""
