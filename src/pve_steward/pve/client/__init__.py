"""How Proxmox VE speaks: logins, errors, tasks, paths and option strings."""
