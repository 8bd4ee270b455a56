"""VMs and containers."""
