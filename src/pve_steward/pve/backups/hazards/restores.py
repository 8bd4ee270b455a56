"""Refuses a restore that Proxmox could not finish, and says what one leaves out, whichever tool made the step."""

import asyncio
import re
from collections import Counter
from typing import Any

from msgspec import Struct

from pve_steward.errors import StewardError, some
from pve_steward.pve.backups.decisions.saved_disks import DEFAULT_STORAGE, ROOT, host_mounts, restored_disks
from pve_steward.pve.backups.reads.backups import UNFINISHED_SIZE, unfinished
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.client.failures import grant_of
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, GuestConfig
from pve_steward.pve.guests.hazards.guest_changes import GuestChange
from pve_steward.pve.inventory.ids import FIRST_ID, owner_of, volume_name
from pve_steward.pve.review.proposal import Hazard, Proposal
from pve_steward.pve.storage.reads.holdings import GuestConfigs
from pve_steward.pve.storage.reads.ownership import Ownership
from pve_steward.units import GIB, size_text
from pve_steward.wire.numbers import Amount, Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import BARE, parse_properties
from pve_steward.wire.reader import recover_utf8

THICK_TYPES = ("lvm",)
NEW_VOLUME = re.compile(r"(?:(?P<storage>[\w.-]+):)?(?P<gib>[0-9]{1,12}(?:\.[0-9]{1,20})?)")
MAKE_ROOM = "Free space there, or give another `storage`."


class _Status(Struct):
    type: str = ""
    active: bool = True
    avail: Amount | None = None
    used: Amount | None = None


class _Archive(Struct):
    volid: str
    size: Whole | None = None
    format: str = ""


class RestoreCheck:
    def __init__(self, proposal: Proposal, change: GuestChange) -> None:
        self._cluster = proposal.cluster
        self._step, self._guest, self._saved = change.step, change.guest, change.before
        self._params: dict[str, Any] = proposal.steps[change.step].params
        self._backup = str(self._params.get("archive", self._params.get("ostemplate")))
        self._replaced = None if proposal.reaches[change.step].created else proposal.configs.get(change.guest.vmid)
        self._is_root = self._cluster.api.principal == ROOT
        self._names_volumes = self._guest.kind == "lxc" and "rootfs" in self._params

    async def hazards(self) -> list[Hazard]:
        if not storage_of(self._backup):  # A path on the host cannot be read.
            return []
        archive = await self._read_archive()
        if archive and archive.size == UNFINISHED_SIZE:
            raise unfinished(self._backup)
        self._check_devices()
        notes = [*self._host_mounts(), *self._raw_lines(), *self._passed_through_disks()]
        return [*(Hazard(self._step, "safe", note) for note in notes), *await self._room(archive)]

    async def _read_archive(self) -> _Archive | None:
        path = api_path("nodes", self._guest.node, "storage", storage_of(self._backup), "content")
        owner = owner_of(self._backup) or 0
        only = {"content": "backup"} | ({"vmid": str(owner)} if owner >= FIRST_ID else {})
        rows = await self._cluster.api.rows(path, _Archive, only)
        return next((row for row in rows if volume_name(recover_utf8(row.volid)) == volume_name(self._backup)), None)

    def _check_devices(self) -> None:
        """Proxmox checks a VM's devices only after it has replaced the disks, and then leaves an empty VM."""
        keys = sorted(key for key in self._saved if re.fullmatch(r"(hostpci|usb)\d+", key) and key not in self._params)
        devices = {key: parse_properties(self._saved[key]) for key in keys}
        unmapped = [key for key, device in devices.items() if device.get("host", device.get(BARE, "spice")) != "spice"]
        if unmapped and not self._is_root:
            raise _only_root(f"the host devices {some(unmapped)}", "Restore it as root@pam in Proxmox.")

    def _host_mounts(self) -> list[str]:
        left_out = (mount for mount in host_mounts(self._saved) if mount.key not in self._params)
        mounts = ", ".join(f"{mount.key} ({mount.volume})" for mount in left_out)
        if not mounts or (self._is_root and not self._names_volumes):
            return []
        # Unless the volumes are named it fails. If they are, an overwrite loses mounts that the token cannot put back.
        if not self._is_root and (self._replaced is not None or not self._names_volumes):
            next = "restore_backup makes a copy without them. Or restore it as root@pam in Proxmox."
            raise _only_root(f"the host mounts {mounts}", next)
        return [f"Restored without the host mounts {mounts}. Only root@pam can add them, with `pct set`."]

    def _raw_lines(self) -> list[str]:
        keys = ", ".join(sorted(key for key in self._saved if key.startswith("lxc.")))
        if not keys or self._is_root:
            return []
        return [f"Lost: the backup's {keys} lines. Only root@pam may restore them, or add them to the config file."]

    def _passed_through_disks(self) -> list[str]:
        return [
            f"{disk.key} was the host's disk {disk.volume}. It comes back as a new volume on "
            f"{self._params.get('storage') or DEFAULT_STORAGE}, and the host's disk is no longer attached."
            for disk in restored_disks(self._saved)
            if not disk.storage
        ]

    def _needed(self) -> Counter[str]:
        """The full size of the new volumes, by storage."""
        needed, given = Counter[str](), self._params.get("storage")
        if self._names_volumes:
            for disk in GuestConfig(self._params).disks:
                if found := NEW_VOLUME.fullmatch(disk.volume):
                    needed[found["storage"] or given or DEFAULT_STORAGE] += int(float(found["gib"]) * GIB)
            return needed
        for disk in restored_disks(self._saved):
            as_before = disk.storage if self._guest.kind == "qemu" else None
            needed[given or as_before or DEFAULT_STORAGE] += disk.size or 0
        return needed

    async def _freed(self) -> Counter[str | None]:
        """The full size of the disks that an overwrite destroys: all of a container's, a VM's replaced ones."""
        freed, keys = Counter[str | None](), {disk.key for disk in restored_disks(self._saved)}
        for disk in await Ownership(self._cluster.api).disks_of(
            GuestConfigs(self._guest, self._replaced or EMPTY_CONFIG)
        ):
            if disk.key in keys or self._guest.kind == "lxc":
                freed[storage_of(disk.volume)] += disk.size.amount or 0
        return freed

    async def _read_status(self, storage: str) -> _Status:
        api, node = self._cluster.api, self._guest.node
        if not (await self._cluster.rights()).has(f"/storage/{storage}", "Datastore.AllocateSpace"):
            cure = grant_of("Datastore.AllocateSpace", f"/storage/{storage}", api.principal)
            raise StewardError("permission_denied", f"Restoring to {storage} takes Datastore.AllocateSpace.", cure)
        status = await api.get(api_path("nodes", node, "storage", storage, "status"), _Status)
        if not status.active or status.avail is None:
            next = "Check it with `pvesm status`, or give another `storage`."
            raise StewardError("storage_unavailable", f"{storage} is not available on {node}.", next, "later")
        return status

    async def _room(self, archive: _Archive | None) -> list[Hazard]:
        """An overwrite that runs out of room has lost the old disks by then. A full thin pool stops all its guests."""
        needed, freed = self._needed(), await self._freed()
        names = sorted(needed)
        statuses = dict(zip(names, await asyncio.gather(*map(self._read_status, names)), strict=True))
        doubts, free, most_freed = [], 0.0, 0.0
        for name, status in statuses.items():
            is_thick = status.type in THICK_TYPES
            # A container's new volumes are made while its old ones still exist.
            room = (status.avail or 0) + (0 if is_thick and self._guest.kind == "lxc" else freed[name])
            free += status.avail or 0
            most_freed += min(freed[name], status.used or 0)
            if needed[name] > room:
                problem = f"The disks take up to {size_text(needed[name])} on {name}, which has {size_text(room)}."
                if is_thick or self._replaced is not None:
                    raise StewardError("no_room", problem, MAKE_ROOM)
                doubts.append(f"{problem} If they are full it fills up, which stops every guest that writes to it.")
        # Thin disks take only what they hold, which is at least the archive's size.
        # For a VM, a backup server lists the disks' full size instead.
        data = archive.size or 0 if archive and archive.format != "pbs-vm" and names else 0
        holds = f"The backup holds at least {size_text(data)}, and {', '.join(names)} has {size_text(free)} free"
        if data > free + most_freed:
            raise StewardError("no_room", f"{holds}, or at most {size_text(free + most_freed)} afterwards.", MAKE_ROOM)
        if data > free and not all(status.type in THICK_TYPES for status in statuses.values()):
            doubts.append(f"{holds}. It fits only if the old disks take up the rest, which Proxmox does not tell.")
        return [Hazard(self._step, "disruptive", doubt) for doubt in doubts]


def _only_root(what: str, next: str) -> StewardError:
    message = f"The backup has {what}, which only root@pam may restore. No token may."
    return StewardError("permission_denied", message, next, "no")
