"""One server for several callers: MCP, REST, metrics and probes over HTTP."""
