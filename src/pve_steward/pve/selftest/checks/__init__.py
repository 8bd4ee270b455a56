"""A check for each read tool, under the name of that tool."""
