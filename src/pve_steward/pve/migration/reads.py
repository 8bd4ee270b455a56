"""What ties a guest to its node, as Proxmox tells it."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from msgspec import Struct, field

from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.decisions.movers import Lacking, Ties
from pve_steward.pve.storage.reads.holdings import read_snapshot_configs
from pve_steward.wire.numbers import Amount
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader


class _LocalDisk(Struct):
    volid: str
    size: Amount | None = None
    cdrom: bool = False
    is_vmstate: bool = False
    referenced_in_snapshot: dict[str, int] = {}

    @property
    def as_disk(self) -> Disk:
        """For one that the config does not show."""
        snapshots = sorted(self.referenced_in_snapshot)
        key = f"a drive of the snapshot {snapshots[0]}" if snapshots else "a pending drive"
        properties = {"size": str(int(self.size or 0)), "media": "cdrom" if self.cdrom else "disk"}
        return Disk(key, self.volid, properties)


class _Mapped(Struct, rename="kebab"):
    live_migration: bool = False


class _Preconditions(Struct):
    running: bool = False
    local_disks: list[_LocalDisk] = []
    local_resources: list[str] = []
    not_allowed_nodes: dict[str, Lacking] = {}
    mapped: list[str] = field(name="mapped-resources", default_factory=list)
    mapped_info: dict[str, _Mapped] = field(name="mapped-resource-info", default_factory=dict)
    """Missing before 8.4, when no mapped device could move live."""


class _Image(Struct):
    volid: str


async def read_vm_ties(api: Reader, guest: Guest) -> Ties:
    found = await api.get(guest.path("migrate"), _Preconditions)
    mapped = {*found.mapped, *found.mapped_info}
    live = {key for key, device in found.mapped_info.items() if device.live_migration}
    return Ties(
        devices=sorted(set(found.local_resources) - mapped),
        busy_devices=sorted(mapped - live) if found.running else [],
        disks=[disk.as_disk for disk in found.local_disks],
        in_snapshots={disk.volid for disk in found.local_disks if disk.referenced_in_snapshot and not disk.is_vmstate},
        lacking=found.not_allowed_nodes,
    )


async def read_container_ties(api: Reader, guest: Guest, config: GuestConfig) -> Ties:
    """Proxmox's preconditions tell nothing of a container's volumes, and version 8 has none."""
    snapshots = await read_snapshot_configs(api, guest) if config.has_snapshots else {}
    disks = [
        Disk(f"{disk.key} of the snapshot {name}", disk.volume, disk.properties)
        for name, saved in snapshots.items()
        for disk in saved.disks
        if disk.storage
    ]
    return Ties(disks=disks, in_snapshots={disk.volume for disk in disks})


async def with_linked_clones(cluster: Cluster, guest: Guest, ties: Ties) -> Ties:
    """Of a VM template. A linked clone's volume is named after its base, except where it needs none any more."""

    async def images_on(storage: str) -> Iterable[_Image]:
        rows = cluster.api.rows(
            api_path("nodes", guest.node, "storage", storage, "content"), _Image, {"content": "images"}
        )
        return await cluster.warnings.attempt("the linked clones", rows, guest.label) or []

    bases = [disk for disk in ties.disks if disk.storage and not disk.is_cdrom]
    listings = await asyncio.gather(*map(images_on, {str(disk.storage) for disk in bases}))
    prefixes = tuple(f"{disk.volume}/" for disk in bases)
    return replace(ties, has_linked_clones=any(row.volid.startswith(prefixes) for rows in listings for row in rows))
