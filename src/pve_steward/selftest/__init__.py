"""What a self-test needs, whichever kind of target it tests."""
