"""Hosts with MCP Apps draw the results of a tool declared with `meta=ON_DASHBOARD`. Others ignore it."""

DASHBOARD_URI = "ui://pve-steward/dashboard"
ON_DASHBOARD = {"ui": {"resourceUri": DASHBOARD_URI}}
