"""The HA manager."""

from .cluster import Cluster


def wake(cluster: Cluster) -> None:
    """Schedules a round."""
