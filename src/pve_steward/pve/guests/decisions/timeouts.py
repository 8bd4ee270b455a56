"""How long Proxmox waits for a guest unless it is told otherwise."""

SHUTDOWN_SECONDS = 60
