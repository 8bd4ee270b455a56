"""What we know about clusters."""
