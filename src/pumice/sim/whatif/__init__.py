"""What would start a job, and when it will start: answered by trying, on copies of the cluster."""
