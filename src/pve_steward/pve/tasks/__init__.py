"""Proxmox's tasks, beside our own jobs."""
