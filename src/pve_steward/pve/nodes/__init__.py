"""Nodes and quorum."""
