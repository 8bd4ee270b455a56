"""What exists in a cluster, and what a caller may see of it."""
