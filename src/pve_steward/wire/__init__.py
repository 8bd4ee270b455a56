"""HTTPS, TLS and SSH, and the schema catalogue with its search."""
