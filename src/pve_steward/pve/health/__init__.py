"""The checks behind check_health."""
