"""KAI's queues: their shares, the jobs that they take, and fractions of GPUs."""
