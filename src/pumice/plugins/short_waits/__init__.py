"""What the `short-waits` preset adds to the order of jobs and queues, and to the choice of nodes."""
