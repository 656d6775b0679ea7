"""What a model would reply in each example. A script sees the request, and nothing else."""
