"""One guest as its own node reports it. Unlike the inventory, this is never out of date."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from pve_steward.gate.facts import MISSING, Observation, stale
from pve_steward.pve.client.devices import DISK_KEY, MAC, NIC_KEY, parse_size, storage_of, volume_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import Amount, Timestamp, Whole, known_time
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_on, parse_properties
from pve_steward.wire.reader import Json, Reader


class Ha(Struct):
    managed: bool = False
    state: str | None = None


class GuestStatus(Struct):
    status: str
    qmpstatus: str | None = None
    lock: str | None = None
    template: int | str | None = None
    ha: Ha = field(default_factory=Ha)
    uptime: Amount | None = None
    cpu: Amount | None = None
    cpus: Amount | None = None
    mem: Amount | None = None
    maxmem: Amount | None = None
    balloon: Amount | None = None

    @property
    def state(self) -> str:
        """`running`, `stopped`, `paused`, `hibernated`, or a rarer QEMU state such as `io-error`."""
        if self.status == "stopped":
            return "hibernated" if self.lock == "suspended" else "stopped"
        return self.qmpstatus or self.status

    @property
    def is_template(self) -> bool:
        return self.template in (1, "1")


class Snapshot(Struct):
    name: str
    description: str = ""
    snaptime: Timestamp | None = None
    parent: str | None = None
    vmstate: bool = False

    def is_older_than(self, cutoff: float) -> bool:
        """False if its time is unknown."""
        taken = known_time(self.snaptime)
        return taken is not None and taken < cutoff


class Disk(Struct):
    key: str
    volume: str
    properties: dict[str, str]

    @property
    def storage(self) -> str | None:
        return storage_of(self.volume)

    @property
    def size(self) -> int | None:
        return parse_size(self.properties.get("size", ""))

    @property
    def is_cdrom(self) -> bool:
        return self.properties.get("media") == "cdrom"

    @property
    def is_unused(self) -> bool:
        return self.key.startswith("unused")

    @property
    def is_backed_up(self) -> bool:
        """A VM's disks are in a backup unless they opt out; a container's mount points only if they opt in."""
        return not self.is_unused and is_on(self.properties.get("backup", not self.key.startswith("mp")))

    @property
    def is_cloud_init(self) -> bool:
        return re.search(r"[:-]cloudinit(\.\w+)?$", self.volume) is not None

    @property
    def is_data(self) -> bool:
        """An attached disk or mount point, unlike a CD drive or the firmware's small stores."""
        return not (self.is_cdrom or self.is_cloud_init or self.key.startswith(("unused", "efidisk", "tpmstate")))


class Replication(Struct):
    guest: Whole
    target: str


class Interface(Struct):
    name: str
    mac: str
    addresses: list[str]


class _Address(Struct, rename="kebab"):
    ip_address: str = ""


class _Interface(Struct, rename="kebab"):
    name: str = ""
    hardware_address: str = ""
    hwaddr: str = ""
    inet: str = ""
    inet6: str = ""
    ip_addresses: list[_Address] = []


class _AgentInterfaces(Struct):
    result: list[_Interface]


async def read_status(api: Reader, guest: Guest) -> GuestStatus:
    return await api.get(guest.path("status", "current"), GuestStatus)


async def read_config(api: Reader, guest: Guest, *, current: bool = False) -> Json:
    """Unless `current`, pending values show as if applied, which is what a further edit must start from."""
    path = guest.path("config")
    return checked_config(await api.get(path, Json, {"current": 1} if current else None), path)


def checked_config(config: Any, path: str) -> Json:
    """Every config has a digest. Anything else would pass for a guest without disks, locks or protection."""
    if not isinstance(config, dict) or not isinstance(config.get("digest"), str):
        raise not_proxmox(f"{path} is not a guest's config")
    if odd := [key for key, value in config.items() if not isinstance(value, str) and DISK_KEY.fullmatch(key)]:
        raise not_proxmox(f"{path}: {odd[0]} is not text")
    return config


async def read_replications(api: Reader) -> list[Replication]:
    return await api.rows("/cluster/replication", Replication)


async def read_saved_config(api: Reader, node: str, backup: str) -> Json:
    """The guest's settings inside a backup. They may hold secrets, so they are never shown."""
    text = await api.get(api_path("nodes", node, "vzdump", "extractconfig"), str, {"volume": backup})
    return dict(re.findall(r"^([a-z][\w.-]*): *(.*)$", text.partition("\n[")[0], re.MULTILINE))


async def read_snapshots(api: Reader, guest: Guest) -> list[Snapshot]:
    """Oldest first, without the pseudo-entry `current`."""
    rows = await api.rows(guest.path("snapshot"), Snapshot)
    return sorted((row for row in rows if row.name != "current"), key=lambda row: row.snaptime or 0)


async def read_interfaces(api: Reader, guest: Guest) -> list[Interface]:
    """What a running guest reports itself, without loopback and link-local addresses."""
    if guest.kind == "lxc":
        # Null if it has just stopped.
        rows = (await api.envelope(guest.path("interfaces"), list[_Interface] | None)).data or []
    else:
        rows = (await api.get(guest.path("agent", "network-get-interfaces"), _AgentInterfaces)).result
    interfaces = [
        Interface(
            row.name,
            (row.hardware_address or row.hwaddr).upper(),
            _reachable([row.inet, row.inet6, *(address.ip_address for address in row.ip_addresses)]),
        )
        for row in rows
    ]
    return [interface for interface in interfaces if interface.addresses]


def disks_of(config: Json) -> list[Disk]:
    """Disks, mount points, CD drives and unused volumes."""
    return [
        Disk(key, volume_of(value), parse_properties(value))
        for key, value in sorted(config.items())
        if DISK_KEY.fullmatch(key)
    ]


def nics_of(config: Json) -> Iterator[tuple[str, Any]]:
    return ((key, value) for key, value in sorted(config.items()) if NIC_KEY.fullmatch(key))


def macs_of(config: Json) -> list[str]:
    return [found[0].upper() for _, nic in nics_of(config) if (found := MAC.search(str(nic)))]


def configured_addresses(config: Json) -> list[str]:
    """Static addresses from a container's NICs or a VM's cloud-init."""
    lines = [parse_properties(value) for key, value in config.items() if NIC_KEY.fullmatch(key) or "ipconfig" in key]
    return _reachable([line.get(family, "") for line in lines for family in ("ip", "ip6")])


def _reachable(texts: list[str]) -> list[str]:
    found = {}
    for text in texts:
        try:
            address = ipaddress.ip_address(text.partition("/")[0])
        except ValueError:
            continue
        if not address.is_loopback and not address.is_link_local:
            found[str(address)] = address.version
    return sorted(found, key=found.__getitem__)


async def read_guest_config(path: str, seen: Observation) -> dict[str, Any]:
    config = await seen.read(path, {})
    if config is MISSING:
        raise stale(f"guest {path.split('/')[4]} was moved or deleted")
    return checked_config(config, path)
