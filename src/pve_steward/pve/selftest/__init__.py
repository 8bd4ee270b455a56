"""The checks that `pve-steward selftest` runs on Proxmox VE."""
