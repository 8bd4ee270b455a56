"""Health checks: one snapshot of a cluster is read, and functions without I/O judge it."""
