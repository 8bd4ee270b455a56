"""Keeps approved jobs running, and plans what they left undone."""
