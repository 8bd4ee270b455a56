"""Storages, their volumes, and backups."""
