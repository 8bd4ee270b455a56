"""The 22 things that administrators ask most, as jobs for an assistant on the demo cluster."""
