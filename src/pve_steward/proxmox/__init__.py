"""The wire: how to talk to Proxmox VE."""
