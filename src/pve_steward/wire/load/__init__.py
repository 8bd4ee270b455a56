"""How we share a node with its other clients, and among our own calls."""
