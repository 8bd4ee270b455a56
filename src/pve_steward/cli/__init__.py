"""Commands for people and timers."""
