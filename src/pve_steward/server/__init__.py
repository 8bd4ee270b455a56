"""The interfaces that assistants and programs call."""
