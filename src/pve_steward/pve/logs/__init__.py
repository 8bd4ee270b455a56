"""The journal and other logs."""
