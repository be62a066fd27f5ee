"""What the scheduler knows of a cluster: nodes as columns, placements, gangs and trials."""
