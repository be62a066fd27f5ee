"""Kueue's queues: their quota, the jobs that they take, flavors and preemption."""
