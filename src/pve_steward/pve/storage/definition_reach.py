"""Whom a storage's definition reaches: the guests with anything on it, under this name or another."""

import posixpath
import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.access.visibility import require_sight_of
from pve_steward.pve.backups.reads.jobs import BackupJob
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.shared_settings import CannotTell, SharedWrite
from pve_steward.pve.storage.reads.holdings import Definition, Holdings, read_all_configs
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import parse_properties, split_list

KNOWN_TYPES = ("dir", "btrfs", "nfs", "cifs", "cephfs", "lvm", "lvmthin", "zfspool", "rbd", "pbs")
# Any other setting may lead to other data: `base` formats a LUN, and `content-dirs` and `options` redirect.
KNOWN_SETTING = re.compile(
    r"storage|type|digest|delete|content|nodes|disable|shared|path|server|port|export|share|subdir|domain|smbversion"
    r"|username|password|keyring|fingerprint|encryption-key|master-pubkey|datastore|namespace|monhost|pool|krbd|fuse"
    r"|fs-name|vgname|thinpool|sparse|blocksize|format|preallocation|nocow|bwlimit|prune-backups|max-protected-backups"
    r"|mkdir|create-base-path|create-subdirs|is_mountpoint|saferemove.*|snapshot-as-volume-chain|tagged_only"
)
# Any other folder may hold the host's own files, or be a link to them.
DATA_FOLDER = re.compile(r"/(mnt|media|srv)/.+")
GUEST_DATASET = re.compile(r"(^|/)(subvol|basevol|vm|base)-\d+-")


class _Place(Definition):
    mountpoint: str = ""
    datastore: str = ""

    @property
    def folders(self) -> list[str]:
        """An NFS export may be a node's own folder. Servers are left out, since one can have many names."""
        mounted_at = f"/mnt/pve/{self.storage}" if self.type in ("nfs", "cifs", "cephfs") else ""
        folders = [_normal(folder) for folder in (self.path or mounted_at, self.mountpoint, self.export) if folder]
        if self.type in ("cifs", "cephfs"):
            folders.append(self.type + _normal(f"{self.share.lower()}/{self.subdir}"))
        return folders

    @property
    def device_folders(self) -> list[str]:
        """Where the host shows its volumes as block devices."""
        folders = {"lvm": f"/dev/{self.vgname}", "lvmthin": f"/dev/{self.vgname}", "zfspool": f"/dev/zvol/{self.pool}"}
        return [folders[self.type]] if self.type in folders else []

    def may_share_data_with(self, other: "_Place") -> bool:
        if {self.type, other.type} == {"nfs", "cifs"}:
            return True  # A share's name does not tell which folder it serves.
        if self.type == other.type == "pbs":
            return (self.datastore, self.namespace.strip("/")) == (other.datastore, other.namespace.strip("/"))
        is_nested = any(_overlap(ours, theirs) for ours in self.folders for theirs in other.folders)
        return is_nested or bool(self.locations & other.locations)


class _Volume(Struct, gc=False):
    volid: str
    vmid: int | None = None


async def guests_reached_by_definition(write: SharedWrite) -> set[int]:
    """Those who use it now, and those whose data it would show once it is created or edited."""
    name = write.text("storage")
    if write.method == "DELETE":
        return await guests_using_storage(write, name)
    before = (await _definitions(write)).get(name, {})
    removed = split_list(write.values.get("delete"))
    after = _place({key: value for key, value in before.items() if key not in removed} | dict(write.values))
    if not all(map(KNOWN_SETTING.fullmatch, [*write.values, *removed])) or not _is_plain(after, write.values):
        raise CannotTell
    return await guests_using_storage(write, name) | await _guests_using(write, after)


async def guests_using_storage(write: SharedWrite, name: str) -> set[int]:
    return await _guests_using(write, _place((await _definitions(write)).get(name, {"storage": name})))


def _is_plain(place: _Place, written: Mapping[str, object]) -> bool:
    """Whether its settings tell where its data lies."""
    if "path" in written and not DATA_FOLDER.fullmatch(_normal(place.path)):
        return False
    is_odd_pool = place.pool != place.pool.strip("/ ") or GUEST_DATASET.search(place.pool)
    return place.type in KNOWN_TYPES and not is_odd_pool


async def _guests_using(write: SharedWrite, place: _Place) -> set[int]:
    defined = map(_place, (await _definitions(write)).values())
    existing = {each.storage for each in defined if each.storage == place.storage or place.may_share_data_with(each)}
    names = existing | {place.storage}
    jobs = [job for job in await write.read("/cluster/backup", list[BackupJob]) if names & _storages_of(job)]

    async def uses_it(guest: Guest) -> bool:
        if any(job.selects(guest, write.scoped.whole) is not False for job in jobs):
            return True
        configs = await read_all_configs(write.api, guest)
        holdings = Holdings(write.scoped.whole)
        holdings.add(configs)
        folders = [*place.folders, *place.device_folders]
        if any(_overlap(_normal(path), folder) for path in holdings.host_paths() for folder in folders):
            return True
        for_saved_memory = {config.get("vmstatestorage") for config in (configs.current, configs.pending)}
        return bool(names & ({storage_of(volume) for volume in holdings.volumes()} | for_saved_memory))

    guests = await write.protected_where(uses_it)
    for name in sorted(existing):
        if not guests:  # One protected guest is enough to refuse, and a listing wakes sleeping disks.
            guests = set(filter(write.scoped.protects_id, await _owners_of_volumes(write, name)))
    return guests


def _storages_of(job: BackupJob) -> set[str]:
    fleecing = job.fleecing if isinstance(job.fleecing, dict) else parse_properties(job.fleecing or "")
    return {job.storage, str(fleecing.get("storage", job.storage))}


async def _owners_of_volumes(write: SharedWrite, name: str) -> set[int]:
    # Only a token that may read this is shown all volumes.
    await write.read(api_path("storage", name), dict[str, object])
    rows = [row for row in write.scoped.whole.distinct_storages if row.storage == name]
    if not rows or not all(row.is_available for row in rows):
        message = f"{name} is disabled or out of reach on a node, so what it holds is unknown."
        raise StewardError("storage_unavailable", message, "Bring it back, or use Proxmox's web interface.", "later")
    volumes = [volume for row in rows for volume in await write.read(row.path("content"), list[_Volume])]
    return {owner for volume in volumes if (owner := volume.vmid or owner_of(volume.volid))}


async def _definitions(write: SharedWrite) -> dict[str, dict[str, object]]:
    await require_sight_of(write, "/storage", "Datastore.Audit")
    return {str(row.get("storage")): row for row in await write.read("/storage", list[dict[str, object]])}


def _place(settings: Mapping[str, object]) -> _Place:
    return msgspec.convert({key: str(value) for key, value in settings.items()}, _Place)


def _normal(folder: str) -> str:
    return posixpath.normpath("/" + folder.strip().lstrip("/"))


def _overlap(one: str, other: str) -> bool:
    """Whether they are one folder, or one lies inside the other."""
    shorter, longer = sorted((one.rstrip("/") + "/", other.rstrip("/") + "/"), key=len)
    return longer.startswith(shorter)
