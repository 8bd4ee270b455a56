"""Declaring and calling a tool: the registry, arguments, schemas, paging and results."""
