"""One guest as its own node reports it. Unlike the inventory, this is never out of date."""

import re

from msgspec import Struct, field

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation, stale
from pve_steward.pve.client import inner_failures
from pve_steward.pve.guests.guest_config import GuestConfig, checked_config, reachable_addresses
from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import Amount, Timestamp, Whole, known_time
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Json, Reader


class Ha(Struct):
    managed: bool = False
    state: str | None = None


class GuestStatus(Struct):
    """Its `cpu` is left out: that is 0 on a worker's first call, and later an average since its last."""

    status: str
    qmpstatus: str | None = None
    lock: str | None = None
    template: int | str | None = None
    ha: Ha = field(default_factory=Ha)
    uptime: Amount | None = None
    cpus: Amount | None = None
    mem: Amount | None = None
    maxmem: Amount | None = None
    balloon: Amount | None = None
    freemem: Amount | None = None
    """Only a VM's balloon driver reports it."""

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


class Replication(Struct):
    guest: Whole
    target: str
    remove_job: str | None = None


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
    result: list[_Interface] | Json


async def read_status(api: Reader, guest: Guest) -> GuestStatus:
    return await api.get(guest.path("status", "current"), GuestStatus)


async def read_config(api: Reader, guest: Guest, *, current: bool = False) -> GuestConfig:
    """Unless `current`, pending values show as if applied, which is what a further edit must start from."""
    path = guest.path("config")
    return checked_config(await api.get(path, Json, {"current": 1} if current else None), path)


async def read_snapshot_config(api: Reader, guest: Guest, snapshot: str) -> GuestConfig:
    return GuestConfig(await api.get(guest.path("config"), Json, {"snapshot": snapshot}))


async def read_replications(api: Reader) -> list[Replication]:
    return await api.rows("/cluster/replication", Replication)


async def read_saved_config(api: Reader, node: str, backup: str) -> GuestConfig:
    """The guest's settings inside a backup. They may hold secrets, so they are never shown."""
    text = await api.get(api_path("nodes", node, "vzdump", "extractconfig"), str, {"volume": backup})
    before_snapshots = text.partition("\n[")[0]
    return GuestConfig(dict(re.findall(r"^([a-z][\w.-]*): *(.*)$", before_snapshots, re.MULTILINE)))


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
        rows = await _ask_agent_for_interfaces(api, guest)
    interfaces = [
        Interface(
            row.name,
            (row.hardware_address or row.hwaddr).upper(),
            reachable_addresses([row.inet, row.inet6, *(address.ip_address for address in row.ip_addresses)]),
        )
        for row in rows
    ]
    return [interface for interface in interfaces if interface.addresses]


async def _ask_agent_for_interfaces(api: Reader, guest: Guest) -> list[_Interface]:
    path = guest.path("agent", "network-get-interfaces")
    result = (await api.get(path, _AgentInterfaces)).result
    if isinstance(result, list):
        return result
    if failure := inner_failures.of_agent({"result": result}):
        raise StewardError("agent_unavailable", failure, "Allow that command in the agent's settings, in the guest.")
    raise not_proxmox(f"{path} is not a list")


async def read_guest_config(path: str, seen: Observation) -> GuestConfig:
    config = await seen.read(path, Json)
    if config is None:
        raise stale(f"guest {path.split('/')[4]} was moved or deleted")
    return checked_config(config, path)
