"""Firewalls of the cluster, its nodes, its guests and its virtual networks."""
