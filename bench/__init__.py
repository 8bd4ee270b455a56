"""Measures pve-steward beside other Proxmox MCP servers. Run it as `python -m bench`."""
