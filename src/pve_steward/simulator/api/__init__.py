"""The simulated endpoints. Every module here is imported, and declares its own with `@route`."""
