"""A file per subject, one typed function per tool."""
