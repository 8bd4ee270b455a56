"""The recordings of a running cluster, cut into scenes.

They are a selection, so they cannot be replayed as one sequence. A scene is an async function in `guests`, `backups`
or `cluster`. It is given an empty `Lab`, sets up the state and the causes that its exchanges need, and plays them.
"""
