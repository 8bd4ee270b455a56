"""Proxmox VE, a folder for each subject."""
