"""Which guests hold a volume, by whatever name. Proxmox keeps no such list, so it comes from their configs."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, GuestConfig, Setting, config_in_force, pending_values
from pve_steward.pve.guests.reads.guest import read_config, read_snapshot_config, read_snapshots
from pve_steward.pve.inventory.ids import is_image, volume_name
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.reader import Reader

NAMES_HOST_PATHS = re.compile(r"args|lxc|dev\d+")
HOST_PATH = re.compile(r"(?:/|rbd:)[^\s,'\"]+")
DEVICE_MAPPER_NAME = re.compile(r"[^-]-((?:vm|base)--\d+--.+)")


class Use(NamedTuple):
    guest: Guest
    key: str
    volume: str
    """As the config has it: a volume ID or a host path."""
    snapshot: str = ""

    @property
    def is_detached(self) -> bool:
        return self.key.startswith("unused") and not self.snapshot

    def describe(self, label: str) -> str:
        return f"{self.key} in the snapshot {self.snapshot} of {label}" if self.snapshot else f"{self.key} of {label}"


class GuestConfigs(NamedTuple):
    guest: Guest
    current: GuestConfig
    """What is in force, including what is to be removed at the next start."""
    pending: GuestConfig = EMPTY_CONFIG
    snapshots: Mapping[str, GuestConfig] = {}


class Definition(Struct):
    """Where a storage keeps its data, and in which form."""

    storage: str
    type: str = ""
    path: str = ""
    export: str = ""
    share: str = ""
    subdir: str = ""
    pool: str = ""
    namespace: str = ""
    vgname: str = ""
    format: str | None = None
    chains_snapshots: bool = field(name="snapshot-as-volume-chain", default=False)

    @property
    def locations(self) -> set[str]:
        """Two storages that share a location may hold the same data.

        The server is left out, since one can have many names. All storages of an unknown plugin share one location.
        """
        if self.type == "rbd":
            return {f"rbd {self.pool or 'rbd'} {self.namespace}"}
        if self.type in ("zfspool", "zfs"):
            return {f"zfs {self.pool}"}
        if self.type in ("lvm", "lvmthin"):
            return {f"lvm {self.vgname}"}
        if self.type in ("dir", "btrfs", "nfs", "cifs", "cephfs"):
            remote = self.export or self.share + self.subdir
            return {f"path {self.path.rstrip('/')}", *([f"{self.type} {remote.rstrip('/')}"] if remote else [])}
        return {self.type}


class Holdings:
    """An index of what the guests' configs refer to. In doubt, two names count as one volume."""

    def __init__(self, inventory: Inventory, definitions: Sequence[Definition] = ()) -> None:
        self._by_name: defaultdict[str, list[Use]] = defaultdict(list)
        self._shared = {storage.storage for storage in inventory.storages if storage.shared}
        self._types = {storage.storage: storage.plugintype for storage in inventory.storages}
        self._locations = {definition.storage: definition.locations for definition in definitions}

    def add(self, configs: GuestConfigs) -> None:
        sections = [("", configs.current), ("", configs.pending), *configs.snapshots.items()]
        for snapshot, config in sections:
            for key, volume in _references(config):
                for name in [short_name(volume)] if storage_of(volume) else _names_in_path(volume):
                    self._by_name[name].append(Use(configs.guest, key, volume, snapshot))

    def holders(self, volid: str, node: str) -> list[Use]:
        """Of a volume as that node sees it."""
        return [use for use in self._by_name.get(short_name(volid), ()) if self._is_same(volid, node, use)]

    def volumes(self) -> set[str]:
        return {use.volume for uses in self._by_name.values() for use in uses if storage_of(use.volume)}

    def host_paths(self) -> set[str]:
        return {use.volume for uses in self._by_name.values() for use in uses if not storage_of(use.volume)}

    def is_seen_from_other_nodes(self, storage: str) -> bool:
        return storage in self._shared or any(self._may_be_one(storage, shared) for shared in self._shared)

    def _is_same(self, volid: str, node: str, use: Use) -> bool:
        storage, other = storage_of(volid) or "", storage_of(use.volume)
        if other is not None and not self._may_be_one(storage, other):
            return False
        return use.guest.node == node or self.is_seen_from_other_nodes(storage)

    def _may_be_one(self, storage: str, other: str) -> bool:
        """Two storages can be two names for one pool or folder, and then both list the same volume."""
        if storage in self._locations and other in self._locations:
            return bool(self._locations[storage] & self._locations[other])
        if storage in self._types and other in self._types:
            return self._types[storage] == self._types[other]
        return True


def short_name(volid: str) -> str:
    """A linked clone's disk is named with or without its base, so only the last part tells disks apart."""
    return volume_name(volid).rpartition("/")[2]


async def read_definitions(api: Reader) -> list[Definition]:
    return await api.rows("/storage", Definition)


async def read_settings(api: Reader, guest: Guest) -> GuestConfigs:
    """In one request, so without its snapshots and a container's raw `lxc.` lines."""
    rows = await api.rows(guest.path("pending"), Setting)
    current = config_in_force(rows)
    if "digest" not in current:
        raise not_proxmox(f"{guest.path('pending')} is not a guest's config")
    return GuestConfigs(guest, current, pending_values(rows))


async def read_all_configs(api: Reader, guest: Guest) -> GuestConfigs:
    """Listing snapshots holds a worker of the node, so only a guest whose config names a `parent` is asked."""
    _, current, pending, _ = await read_settings(api, guest)
    if guest.kind == "lxc":
        current = await read_config(api, guest, current=True)
    snapshots = await read_snapshot_configs(api, guest) if current.has_snapshots else {}
    return GuestConfigs(guest, current, pending, snapshots)


async def read_all_configs_once(api: Reader, guest: Guest, inventory: Inventory) -> GuestConfigs:
    if guest.vmid not in inventory.configs_read:
        inventory.configs_read[guest.vmid] = await read_all_configs(api, guest)
    configs: GuestConfigs = inventory.configs_read[guest.vmid]
    return configs


async def read_snapshot_configs(api: Reader, guest: Guest) -> dict[str, GuestConfig]:
    names = [snapshot.name for snapshot in await read_snapshots(api, guest)]
    configs = await asyncio.gather(*(read_snapshot_config(api, guest, name) for name in names))
    return dict(zip(names, configs, strict=True))


def _references(config: GuestConfig) -> Iterator[tuple[str, str]]:
    """Each volume ID and host path, with its key."""
    held = {disk.key: disk.volume for disk in config.disks}
    held |= {key: str(config[key]) for key in ("vmstate", "hookscript") if key in config}
    for part in str(config.get("cicustom", "")).split(","):
        kind, _, volume = part.partition("=")
        held[f"cicustom {kind}"] = volume
    for key, volume in held.items():
        if storage_of(volume) or volume.startswith("/"):
            yield key, volume
        if base := _base_of(volume):
            yield f"linked clone {key}", base
    for key in filter(NAMES_HOST_PATHS.fullmatch, config):
        for path in HOST_PATH.findall(str(config[key])):
            yield key, "/" + path.removeprefix("/")


def _base_of(volid: str) -> str | None:
    """The template's disk on which a linked clone's rests."""
    folders = volume_name(volid).split("/")[:-1] if storage_of(volid) and not is_image(volid) else []
    return next((f"{storage_of(volid)}:{name}" for name in folders if name.startswith(("base-", "basevol-"))), None)


def _names_in_path(path: str) -> Iterable[str]:
    """A host path may lead to a volume, to a partition of it, or to a folder inside it."""
    names = set()
    for part in re.split("[/:@]", path):
        names |= {part, re.sub(r"(-part|p)\d+$", "", part)}
    # In /dev/mapper, a logical volume follows its group's name, and its dashes are doubled.
    names |= {found[1].replace("--", "-") for name in names if (found := DEVICE_MAPPER_NAME.search(name))}
    return names - {""}
