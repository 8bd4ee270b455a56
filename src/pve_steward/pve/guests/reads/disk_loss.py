"""What goes with a guest that is deleted or overwritten, who else would lose it, and which backup is left."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from pve_steward.errors import StewardError, some
from pve_steward.pve.backups.reads.backups import Backup, Backups
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_config
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.holdings import GuestConfigs
from pve_steward.pve.storage.reads.ownership import OwnedDisk, Ownership
from pve_steward.pve.storage.reads.volumes import Volume, read_uses


async def read_own_disks(cluster: Cluster, guest: Guest, ownership: Ownership) -> tuple[GuestConfig, list[OwnedDisk]]:
    """Its config as it is in force, and the disks that Proxmox would destroy."""
    current, pending = await asyncio.gather(
        read_config(cluster.api, guest, current=True), read_config(cluster.api, guest)
    )
    return current, await ownership.disks_of(GuestConfigs(guest, current, pending))


async def find_borrowers(cluster: Cluster, disks: Mapping[int, Sequence[OwnedDisk]]) -> dict[int, set[int]]:
    """For each of these guests, the others that hold one of its disks."""
    whole = (await cluster.scoped()).whole
    storages = {(each.storage, each.node): each for each in whole.storages}
    volumes: dict[int, list[Volume]] = {vmid: [] for vmid in disks}
    for vmid, own in disks.items():
        for disk in own:
            if storage := storages.get((storage_of(disk.volume) or "", whole.by_id[vmid].node)):
                volumes[vmid].append(Volume(storage, disk.volume, "images", vmid=vmid))
    every = [volume for own in volumes.values() for volume in own]
    if not every:
        return {vmid: set() for vmid in disks}
    uses = await read_uses(cluster, every, await cluster.rights(), limit=None)
    return {
        vmid: {use.guest.vmid for volume in own for use in uses.holders(volume)} - {vmid}
        for vmid, own in volumes.items()
    }


def borrowed(by: Collection[int], scoped: ScopedInventory) -> StewardError:
    names = some(sorted(filter(scoped.allows_id, by))) or "out of scope"
    reason = f"another guest ({names}) has one of its disks, which Proxmox would destroy"
    return StewardError("in_use", reason, "Detach it there, or reassign it with move_disk.")


def backup_to_cite(cluster: Cluster, guest: Guest, backups: Backups) -> Backup | None:
    """The backup that a plan names as the guest's last: its newest.

    A plan that is made again names the same one while it is still sound, so that a newer backup does not make it stale.
    """
    key = f"backup of {guest.vmid}"
    if key in cluster.drafting.picks:
        if cluster.drafting.picks[key] is None:
            return None
        for backup in backups.by_guest.get(guest.vmid, ()):
            if backup.volid == cluster.drafting.picks[key] and backup.is_sound:
                return backup
    newest = backups.newest(guest.vmid)
    cluster.drafting.picks[key] = newest.volid if newest else None
    return newest
