"""An MCP server through which an assistant runs Proxmox VE."""

__version__ = "0.1.0"
