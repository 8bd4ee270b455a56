"""Proxmox VE's side of the gate: whom a step reaches, whether that is allowed, and the recheck before it is sent."""
