"""The approval page: one document that holds its own style and script, and gets its plans as JSON."""
