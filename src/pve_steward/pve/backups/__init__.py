"""Backups, their jobs and retention, and restores."""
