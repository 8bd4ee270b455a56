"""Settings of the whole cluster that belong to no other subject."""
