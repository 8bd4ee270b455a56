"""Bridges, SDN and addresses."""
