"""Listing and taking snapshots."""

import asyncio
import re
import time
from typing import Annotated

from pve_steward.errors import StewardError, invalid, shorten
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.guests.reads.features import has_feature
from pve_steward.pve.guests.reads.guest import Snapshot, read_config, read_snapshots
from pve_steward.pve.inventory.arguments import GuestFilter, GuestList
from pve_steward.pve.inventory.planning import Skipped, inspect_each, locked, names_or_count
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.snapshots.decisions import check_ram_can_be_saved, takes_no_snapshots
from pve_steward.pve.storage.reads.abilities import read_abilities
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing
from pve_steward.units import DAY, age_days, utc
from pve_steward.wire.numbers import known_time
from pve_steward.wire.secrets import redact_text

GuestSnapshot = tuple[Guest, Snapshot]
COLUMNS: Columns[GuestSnapshot] = {
    "id": lambda row: row[0].vmid,
    "guest": lambda row: row[0].name,
    "snapshot": lambda row: row[1].name,
    "taken": lambda row: utc(known_time(row[1].snaptime)),
    "age_days": lambda row: age_days(known_time(row[1].snaptime)),
    "ram": lambda row: row[1].vmstate,
    "description": lambda row: shorten(redact_text(row[1].description.strip()), 120),
}


async def find_snapshots(
    cluster: Cluster, guests: list[Guest], min_age_days: float | None = None
) -> list[GuestSnapshot]:
    """Oldest first. Proxmox has no cluster-wide list, so this takes a request for each guest."""
    found = await cluster.survey("the snapshots", guests, lambda guest: read_snapshots(cluster.api, guest))
    rows = [(guest, snapshot) for guest, snapshots in found for snapshot in snapshots]
    if min_age_days is not None:
        cutoff = time.time() - min_age_days * DAY
        rows = [(guest, snapshot) for guest, snapshot in rows if snapshot.is_older_than(cutoff)]
    return sorted(rows, key=lambda row: row[1].snaptime or 0)


@tool("snapshots", "List snapshots", columns=COLUMNS, wide=True)
async def list_snapshots(
    cluster: Cluster,
    *,
    guests: GuestFilter | None = None,
    min_age_days: Annotated[float, about("Only older ones", ge=0)] | None = None,
) -> Listing[GuestSnapshot]:
    """Snapshots across the cluster, oldest first. Not backups."""
    rows = await find_snapshots(cluster, await cluster.guests(guests), min_age_days)
    return Listing(rows, COLUMNS, lambda row: (row[0].vmid, row[1].name))


@tool("snapshots", "Take a snapshot", risks=("safe",))
async def create_snapshot(
    cluster: Cluster,
    *,
    guests: GuestList,
    name: Annotated[str, about("A letter, then 1-39 letters, digits, - or _")],
    description: Annotated[str, about("Why it was taken", max_length=8192)] | None = None,
    include_ram: Annotated[bool, about("Save a running VM's memory too")] = False,
) -> Plan:
    """Snapshot guests before a risky change. It shares their storage; create_backup makes a real copy."""
    name = _valid_name(name.strip())
    skipped = Skipped()
    chosen = []
    down = (await cluster.scoped()).whole.down_nodes
    for guest in await cluster.guests(guests):
        if guest.is_template:
            skipped.needless(guest, "a template, which takes no snapshots")
        elif guest.node in down:
            skipped.blocked(guest, node_offline(guest.node, await cluster.inventory()))
        elif guest.lock:
            skipped.blocked(guest, locked(guest, guest.lock))
        else:
            chosen.append(guest)
    checked = await inspect_each(
        cluster, chosen, lambda guest: _check_can_take(cluster, guest, name, include_ram), skipped
    )
    chosen = [guest for guest, _ in checked]
    if not chosen:
        return Plan(skipped.nothing_left())
    steps = [_snapshot_step(guest, name, description, include_ram) for guest in chosen]
    return Plan(f"snapshot {names_or_count(chosen)} as {name}", steps, skipped.warnings, left_alone=skipped.warnings)


async def _check_can_take(cluster: Cluster, guest: Guest, name: str, include_ram: bool) -> None:
    api = cluster.api
    is_able, snapshots = await asyncio.gather(has_feature(api, guest, "snapshot"), read_snapshots(api, guest))
    if any(snapshot.name == name for snapshot in snapshots):
        raise StewardError("already_exists", f"it has a snapshot {name} already", "Choose another name.")
    if not is_able:
        config, abilities = await asyncio.gather(read_config(api, guest, current=True), read_abilities(cluster))
        raise takes_no_snapshots(guest, config, abilities)
    if include_ram and guest.kind == "qemu":
        check_ram_can_be_saved(await read_config(api, guest, current=True))


def _valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{1,39}", name) or name.lower() in ("current", "pending", "vzdump"):
        usable = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:35]
        raise invalid(
            f"'{shorten(name, 60)}' cannot name a snapshot: Proxmox takes a letter and then 1 to 39 letters, digits, "
            "- or _, and reserves current, pending and vzdump.",
            f"Try snap-{usable or '1'}.",
        )
    return name


def _snapshot_step(guest: Guest, name: str, description: str | None, include_ram: bool) -> Step:
    params = {
        "snapname": name,
        "description": description,
        "vmstate": 1 if include_ram and guest.kind == "qemu" else None,
    }
    exists = Fact(
        f"{guest.label} has the snapshot {name}", guest.path("snapshot"), {"snapstate": None}, row={"name": name}
    )
    given = {key: value for key, value in params.items() if value}
    return Step(f"snapshot {guest.label}", "POST", guest.path("snapshot"), given, end=EndState(expect=[exists]))
