"""Which reads a report makes. All of them leave at once."""

from collections.abc import Awaitable

from pve_steward.pve.health.reads import cluster, guests, nodes, storage
from pve_steward.pve.health.reads.reading import Reading


def about_guests(reading: Reading, *, in_depth: bool, security: bool) -> list[Awaitable[object]]:
    """All that a finding about a guest rests on. A report on one guest makes the same reads as the whole pass."""
    return [
        nodes.load(reading),
        cluster.membership(reading),
        cluster.running_tasks(reading),
        cluster.failed_tasks(reading),
        guests.replication(reading),
        guests.starts_at_boot(reading),
        storage.volumes(reading),
        storage.backups(reading, with_disks=in_depth),
        storage.blind_spots(reading),
        guests.details(reading, in_depth=in_depth, security=security),
    ]


def about_the_rest(reading: Reading, *, security: bool) -> list[Awaitable[object]]:
    return [
        cluster.votes(reading),
        cluster.ha(reading),
        cluster.ceph(reading),
        nodes.system(reading),
        nodes.disks(reading),
        storage.storages(reading),
        storage.retention(reading),
        *([cluster.security(reading)] if security else []),
    ]
