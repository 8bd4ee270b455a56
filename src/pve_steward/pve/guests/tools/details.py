"""One guest in detail."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from msgspec.structs import replace

from pve_steward.config.settings import GuestType
from pve_steward.errors import StewardError, abridge
from pve_steward.pve.backups.reads.backups import Backup, read_backups
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.guests.reads.guest import GuestStatus, read_config, read_interfaces, read_status
from pve_steward.pve.guests.reads.silent_agents import asking_agent
from pve_steward.pve.ha.reads import read_ha_rules, read_ha_status
from pve_steward.pve.inventory.arguments import GuestRef
from pve_steward.pve.inventory.reads import HOSTS_VIEW, Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.tasks.reads import read_tasks
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Result, Table, table
from pve_steward.units import DAY, days, gib, percent, utc
from pve_steward.wire.reader import Json
from pve_steward.wire.secrets import redact, redact_text

Section = Literal["config", "pending", "disks", "addresses", "agent", "firewall", "ha", "backups", "tasks"]

SAID_ELSEWHERE = ("digest", "name", "hostname", "lock", "meta", "smbios1", "vmgenid")
RECENT = 10
DISKS: Columns[Disk] = {
    "disk": lambda disk: disk.key,
    "volume": lambda disk: disk.volume,
    "size_gib": lambda disk: gib(disk.size),
    "limits": lambda disk: {key: value for key, value in disk.properties.items() if re.match("m?bps|iops", key)},
}
BACKUPS: Columns[Backup] = {
    "made": lambda backup: utc(backup.ctime),
    "storage": lambda backup: backup.storage.label,
    "size_gib": lambda backup: gib(backup.size),
}
TASKS: Columns[Task] = {
    "started": lambda task: utc(task.starttime),
    "type": lambda task: task.type,
    "user": lambda task: task.owner,
    "result": lambda task: abridge(redact_text(task.verdict or "running")),
    "job_id": lambda task: task.upid if task.failed or task.verdict is None else None,
}


class GuestDetails(Result):
    id: int
    name: str | None
    type: GuestType
    node: str
    status: str
    lock: str | None = None
    pool: str | None = None
    protected: bool = False
    uptime_days: float | None = None
    cpu_pct: float | None = None
    mem_gib: float | None = None
    config: Json | None = None
    pending: Table | None = None
    disks: Table | None = None
    addresses: dict[str, list[str]] | None = None
    agent: str | None = None
    firewall: Json | None = None
    ha: Json | None = None
    backups: Table | None = None
    tasks: Table | None = None


@tool("guests", "Get a guest")
async def get_guest(
    cluster: Cluster, *, guest: GuestRef, include: Annotated[list[Section], about("Default config")] | None = None
) -> GuestDetails:
    """One guest's live status and config, or its IP addresses and more. If it fails, use check_health."""
    found = await cluster.guest(guest)
    scoped = await cluster.scoped()
    details = GuestDetails(
        id=found.vmid,
        name=found.name,
        type=found.guest_type,
        node=found.node,
        status="unknown",
        lock=found.lock,
        pool=found.pool,
        protected=scoped.protects(found),
    )
    names: list[Section] = list(dict.fromkeys(include or ["config"]))
    is_down = found.node in scoped.whole.down_nodes
    names = [name for name in names if not is_down or name in ("ha", "backups", "tasks")]

    async def section(name: Section) -> Any:
        return await cluster.warnings.attempt(f"the {name}", SECTIONS[name](cluster, found), found.label)

    live = asyncio.sleep(0) if is_down else read_status(cluster.api, found)
    status, *sections = await asyncio.gather(live, *map(section, names))
    details = replace(details, **dict(zip(names, sections, strict=True)))
    if status is None:
        return details
    if found.kind == "qemu" and status.status == "running" and status.freemem is None:
        cluster.warnings.add(f"mem_gib {HOSTS_VIEW}")
    return _with_status(details, status, found)


def _with_status(details: GuestDetails, status: GuestStatus, sampled: Guest) -> GuestDetails:
    details = replace(details, status="template" if status.is_template else status.state, lock=status.lock)
    if status.status != "running":
        return details
    cpu = sampled.cpu if sampled.status == status.state else None
    return replace(details, uptime_days=days(status.uptime), cpu_pct=percent(cpu), mem_gib=gib(status.mem))


async def _config(cluster: Cluster, guest: Guest) -> Json:
    """What is in force. Proxmox's default view shows pending values as if they were."""
    current, pending = await asyncio.gather(read_config(cluster.api, guest, current=True), _pending(cluster, guest))
    if pending.rows:
        cluster.warnings.add(
            f'Waiting for a restart: {", ".join(row[0] for row in pending.rows)}. See include=["pending"].'
        )
    shown = current.without(SAID_ELSEWHERE)
    if "sshkeys" in shown:
        shown = shown.with_values({"sshkeys": unquote(str(shown["sshkeys"])).strip()})
    config: Json = redact(dict(sorted(shown.items())))
    return config


async def _pending(cluster: Cluster, guest: Guest) -> Table:
    rows = redact(await cluster.api.rows(guest.path("pending"), Json))
    waiting = [row for row in rows if "pending" in row or row.get("delete")]
    columns: Columns[Json] = {
        "key": lambda row: str(row.get("key")),
        "now": lambda row: row.get("value"),
        "after_restart": lambda row: row.get("pending"),
    }
    return table(sorted(waiting, key=columns["key"]), columns)


async def _disks(cluster: Cluster, guest: Guest) -> Table:
    disks = (await read_config(cluster.api, guest, current=True)).disks
    return table((disk for disk in disks if not disk.is_cdrom), DISKS)


async def _addresses(cluster: Cluster, guest: Guest) -> dict[str, list[str]]:
    try:
        with asking_agent(cluster.api, guest):
            interfaces = await read_interfaces(cluster.api, guest)
        if interfaces:
            return {interface.name: interface.addresses for interface in interfaces}
        cluster.warnings.add(f"{guest.label} reports no address: it is stopped, or has not been given one yet.")
    except StewardError as error:
        if error.code == "agent_unavailable" and (await read_status(cluster.api, guest)).state == "paused":
            cluster.warnings.add(f"{guest.label} is paused, so its agent cannot tell its addresses.")
        else:
            cluster.warnings.unseen("the addresses", error, guest.label)
    static = (await read_config(cluster.api, guest, current=True)).static_addresses
    return {"configured": static} if static else {}


async def _agent(cluster: Cluster, guest: Guest) -> str:
    if guest.kind == "lxc":
        return "a container needs none"
    try:
        with asking_agent(cluster.api, guest):
            await cluster.api.probe_agent(guest.path())
    except StewardError as error:
        if error.code not in ("agent_unavailable", "wrong_state"):
            raise
        return error.message
    return "answers"


async def _firewall(cluster: Cluster, guest: Guest) -> Json:
    flat = dict[str, str | int]
    options, rules = await asyncio.gather(
        cluster.api.get(guest.path("firewall", "options"), flat),
        cluster.api.rows(guest.path("firewall", "rules"), Json),
    )
    # Proxmox sends only the keys that are set, and both a firewall and a rule are off unless set.
    plain = [
        {"enable": 0} | {key: value for key, value in each.items() if key != "digest"} for each in (options, *rules)
    ]
    return {**plain[0], "rules": plain[1:]}


async def _ha(cluster: Cluster, guest: Guest) -> Json:
    if guest.hastate is None:
        return {"managed": False}
    rows, rules = await asyncio.gather(read_ha_status(cluster.api), read_ha_rules(cluster.api))
    service = next((row for row in rows if row.type == "service" and row.vmid == guest.vmid), None)
    return {
        "managed": guest.is_ha,
        "state": service.state if service else guest.hastate,
        "requested": service.request_state if service else None,
        "rules": [rule.name for rule in rules if guest.vmid in rule.guests],
    }


async def _backups(cluster: Cluster, guest: Guest) -> Table:
    found = (await read_backups(cluster, guests=[str(guest.vmid)])).found
    if len(found) > RECENT:
        cluster.warnings.add(f"These are the newest {RECENT} of {len(found)} backups; list_backups shows all.")
    return table(found[:RECENT], BACKUPS)


async def _tasks(cluster: Cluster, guest: Guest) -> Table:
    return table((await read_tasks(cluster, since=time.time() - 30 * DAY, vmid=guest.vmid))[:RECENT], TASKS)


SECTIONS: dict[Section, Callable[[Cluster, Guest], Awaitable[Any]]] = {
    "config": _config,
    "pending": _pending,
    "disks": _disks,
    "addresses": _addresses,
    "agent": _agent,
    "firewall": _firewall,
    "ha": _ha,
    "backups": _backups,
    "tasks": _tasks,
}
