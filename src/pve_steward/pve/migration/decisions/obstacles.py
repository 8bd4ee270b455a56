"""The devices and disks over which Proxmox would refuse a migration. No I/O."""

import re
from collections import Counter, defaultdict

from pve_steward.errors import StewardError, some
from pve_steward.pve.guests.decisions.placement import DISK_CONTENT, Capacity, check_makes_disks
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import Replication
from pve_steward.pve.inventory.reads import Storage
from pve_steward.pve.migration.decisions.movers import Lacking, Mover, Surroundings
from pve_steward.pve.storage.abilities import BY_TYPE, can_send, format_of
from pve_steward.wire.properties import is_on

OWNER = re.compile(r"[:/](?:vm|base|subvol|basevol)-(\d+)-[^/]+$")


def blocked(reason: str, next: str) -> StewardError:
    return StewardError("cannot_migrate", reason, next)


def host_devices(config: GuestConfig) -> list[str]:
    """Of a container. Proxmox moves it all the same, and its next start fails where one is missing."""
    return [key for key in config if re.fullmatch(r"dev\d+", key)]


class Obstacles:
    def __init__(self, surroundings: Surroundings, capacity: Capacity) -> None:
        self._around = surroundings
        self._capacity = capacity
        self._jobs: defaultdict[int, dict[str, Replication]] = defaultdict(dict)
        for job in surroundings.replications:
            self._jobs[job.guest][job.target] = job

    def has_replica(self, mover: Mover, node: str) -> bool:
        return node in self._jobs[mover.guest.vmid]

    def check_can_leave(self, mover: Mover) -> None:
        """What holds it on its node, wherever it would go."""
        ties = mover.ties
        if ties.devices:
            raise blocked(f"it uses devices of its node ({some(ties.devices)})", "Remove them first.")
        if ties.busy_devices:
            raise blocked(f"its mapped devices cannot move live ({some(ties.busy_devices)})", "Shut it down first.")
        if (devices := host_devices(mover.config)) and not self._around.is_node_named:
            raise blocked(f"it uses devices of its node ({some(devices)})", "Name a `node` that has them too.")
        if ties.has_linked_clones:
            raise blocked("linked clones rest on its local disks", "Move their disks with configure_disk first.")
        for disk in mover.disks:
            if (disk.volume.startswith("/") or disk.volume == "cdrom") and not is_on(disk.properties.get("shared")):
                raise blocked(f"{disk.key} is a path or device of its node", "Remove it first.")
            source = self._source_of(mover, disk)
            if source and not source.shared:
                self._check_local_disk(mover, disk, source)

    def check_can_arrive(self, mover: Mover, node: str) -> Counter[str]:
        """Returns what it would copy to each storage there."""
        self._check_replication(mover, node)
        lacking = mover.ties.lacking.get(node, Lacking())
        if lacking.devices:
            next = "Add the node to their resource mappings, or choose another."
            raise blocked(f"it lacks the mapped devices of {some(sorted(lacking.devices))}", next)
        space: Counter[str] = Counter()
        for disk in mover.disks:
            # Of a storage that is hidden from the token, only Proxmox can tell.
            if source := self._source_of(mover, disk):
                space.update(self._space_for(mover, disk, source, node))
        # Naming a `storage` mends the lack of a local one.
        local = {disk.storage for disk in mover.ties.disks} if self._around.storage else set()
        if storages := [name for name in lacking.storages if name not in local]:
            raise blocked(f"it has no usable storage {some(storages)}", "Enable it there, or choose another node.")
        return space

    def _source_of(self, mover: Mover, disk: Disk) -> Storage | None:
        return self._capacity.storage(mover.guest.node, str(disk.storage))

    def _check_local_disk(self, mover: Mover, disk: Disk, source: Storage) -> None:
        if disk.is_cloud_init:
            return
        if disk.is_cdrom and disk.volume in mover.ties.in_snapshots:
            next = "Delete the snapshots that hold it, and eject it if it is still in the drive."
            raise blocked(f"a snapshot holds the local ISO {disk.volume}", next)
        if disk.is_cdrom:
            raise blocked(f"{disk.key} holds a local ISO", 'Eject it: configure_guest with iso="none".')
        move_it = "Move its disk with configure_disk first."
        if re.search(r"base(vol)?-[^/]+/", disk.volume):
            raise blocked("it is a linked clone on local storage", move_it)
        if (owner := OWNER.search(disk.volume)) and int(owner[1]) != mover.guest.vmid:
            raise blocked(f"{disk.key} is a local volume of another guest", "Detach it first.")
        if source.plugintype and source.plugintype not in BY_TYPE:
            raise blocked(f"Proxmox migrates no local disk of the storage type {source.plugintype}", move_it)
        if mover.is_ha and self._around.storage not in (None, source.storage):
            raise blocked("HA cannot change a disk's storage as it migrates", "Leave `storage` out.")

    def _check_replication(self, mover: Mover, node: str) -> None:
        jobs = self._jobs[mover.guest.vmid]
        if mover.is_live and jobs and node not in jobs:
            reason = f"a replicated VM moves live only to its replica, on {some(sorted(jobs))}"
            raise blocked(reason, "Choose that node, replicate it to this one too, or shut it down.")
        if mover.guest.kind == "qemu" and node in jobs and jobs[node].remove_job:
            raise blocked("its replication job to there is being removed", "Wait until the job is gone.")

    def _space_for(self, mover: Mover, disk: Disk, source: Storage, node: str) -> dict[str, int]:
        name = source.storage if source.shared else self._around.storage or source.storage
        target = self._capacity.storage(node, name)
        if not target or not target.is_available or not (source.shared or target.holds(DISK_CONTENT[mover.guest.kind])):
            next = "Enable it there." if source.shared else "Name another `storage` for its local disks."
            raise blocked(f"it has no usable storage {name}", next)
        if source.shared or self._is_replicated(mover, disk, source, node):
            return {}
        check_makes_disks(target)
        self._check_copy(mover, disk, source, target)
        return {name: disk.size or 0}

    def _is_replicated(self, mover: Mover, disk: Disk, source: Storage, node: str) -> bool:
        abilities = BY_TYPE.get(source.plugintype)
        is_included = not disk.is_cdrom and is_on(disk.properties.get("replicate", True))
        return self.has_replica(mover, node) and is_included and abilities is not None and abilities.replicates

    def _check_copy(self, mover: Mover, disk: Disk, source: Storage, target: Storage) -> None:
        sender, receiver = self._around.abilities.get(source.storage), self._around.abilities.get(target.storage)
        format = format_of(disk.volume)
        has_snapshots = disk.volume in mover.ties.in_snapshots and not disk.is_cloud_init
        if has_snapshots and sender and (sender.chains_snapshots or format not in sender.snapshot_streams):
            how = ", which are volume chains," if sender.chains_snapshots else ""
            raise blocked(f"snapshots on {source.storage}{how} cannot move", "Delete them first.")
        if has_snapshots and mover.is_live:
            raise blocked("local disks with snapshots cannot move live", "Shut it down, or delete them.")
        if disk.volume in mover.mirrored or not sender or not receiver:
            return
        if not can_send(sender, receiver, format, has_snapshots):
            what = f"{disk.key} ({format}{', with snapshots' if has_snapshots else ''})"
            route = f"from {source.storage} ({source.plugintype}) to {target.storage} ({target.plugintype})"
            raise blocked(f"Proxmox cannot send {what} {route}", _cure_for_unsent(mover, disk, has_snapshots))


def _cure_for_unsent(mover: Mover, disk: Disk, has_snapshots: bool) -> str:
    if has_snapshots:
        return "Name a `storage` of the same type, or delete the snapshots."
    if disk.is_cloud_init:
        return "Name a `storage` of the same type, or make the cloud-init drive anew on shared storage."
    if mover.guest.kind == "qemu" and disk.is_data and not mover.is_live:
        return "Start the VM and move it live, or move the disk with configure_disk first."
    return "Name a `storage` of the same type, or move the disk with configure_disk first."
