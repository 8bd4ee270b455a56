"""Deleting guests."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.backups.reads.backups import Backup, read_backups
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.guests.decisions.placement import DISK_CONTENT
from pve_steward.pve.guests.reads.disk_loss import backup_to_cite, borrowed, find_borrowers, read_own_disks
from pve_steward.pve.guests.reads.guest import GuestStatus, Replication, read_replications, read_snapshots, read_status
from pve_steward.pve.guests.steps.power import power_step, state_fact
from pve_steward.pve.inventory.arguments import GuestList
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.planning import Skipped, inspect_each, locked, names_or_count, unprotected
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.ownership import OwnedDisk, Ownership
from pve_steward.pve.storage.reads.sizes import total_text
from pve_steward.pve.storage.steps import listed_fact
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import utc
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Json


@dataclass
class Doomed:
    guest: Guest
    status: GuestStatus
    disks: list[OwnedDisk]
    """Those that it owns. Proxmox leaves ISOs, host paths and borrowed volumes."""
    snapshots: list[str]
    clones: set[int] = field(default_factory=set)


@tool("guests", "Delete guests", risks=("destructive",), wide=True)
async def delete_guests(
    cluster: Cluster, *, guests: GuestList, stop: Annotated[bool, about("Hard-stop running ones; else refused")] = False
) -> Plan:
    """Delete guests with their disks and snapshots, for good. Their backups stay."""
    skipped = Skipped()
    selected = await unprotected(cluster, await cluster.guests(guests), guests, skipped)
    if not selected:
        return Plan(skipped.nothing_left())
    ownership = Ownership(cluster.api)
    inspected, backups, replications = await asyncio.gather(
        inspect_each(cluster, selected, lambda guest: _inspect(cluster, guest, stop, ownership), skipped),
        read_backups(cluster, guests=[str(guest.vmid) for guest in selected]),
        cluster.warnings.attempt("the replication jobs", read_replications(cluster.api)),
    )
    scoped = await cluster.scoped()
    doomed = []
    borrowers = await find_borrowers(cluster, {guest.vmid: each.disks for guest, each in inspected})
    going = _free_to_go({guest.vmid: borrowers[guest.vmid] | each.clones for guest, each in inspected})
    for guest, each in inspected:
        if users := borrowers[guest.vmid] - going - each.clones:
            skipped.blocked(guest, borrowed(users, scoped))
        elif staying := each.clones - going:
            names = some(sorted(filter(scoped.allows_id, staying))) or "out of scope"
            skipped.blocked(guest, StewardError("in_use", f"linked clones rest on it ({names})", "Delete those too."))
        else:
            doomed.append(each)
    if not doomed:
        return Plan(skipped.nothing_left())
    cited = {each.guest.vmid: backup_to_cite(cluster, each.guest, backups) for each in doomed}
    steps = [step for each in doomed for step in _steps(each, cited[each.guest.vmid], replications or [])]
    warnings = skipped.warnings
    if lost := [each.guest.label for each in doomed if not cited[each.guest.vmid]]:
        warnings.insert(0, f"No backup {'exists' if backups.complete else 'could be seen'} of {', '.join(lost)}.")
    size = total_text(disk.size for each in doomed for disk in each.disks)
    verb = "stop and delete" if len(steps) > len(doomed) else "delete"
    summary = f"{verb} {names_or_count([each.guest for each in doomed])} with {size} of disks"
    return Plan(summary, sorted(steps, key=lambda step: step.stage), warnings, left_alone=skipped.warnings)


def _free_to_go(dependants: dict[int, set[int]]) -> set[int]:
    """A guest may be deleted only if all the guests that need its disks are deleted too."""
    going = set(dependants)
    while needed := {vmid for vmid in going if dependants[vmid] - going}:
        going -= needed
    return going


async def _inspect(cluster: Cluster, guest: Guest, may_stop: bool, ownership: Ownership) -> Doomed:
    (config, disks), status, snapshots = await asyncio.gather(
        read_own_disks(cluster, guest, ownership), read_status(cluster.api, guest), read_snapshots(cluster.api, guest)
    )
    if config.has_protection:
        raise StewardError("protected", "protected in Proxmox", "Lifting that is a change of its own.", "no")
    if status.state == "hibernated":
        raise StewardError("wrong_state", "hibernated", "Start it first, then give stop=true.")
    if lock := config.lock:
        raise locked(guest, lock)
    if status.state != "stopped" and not may_stop:
        raise StewardError("wrong_state", status.state, "Shut it down first, or give stop=true.")
    clones = await _linked_clones(cluster, guest, disks) if config.is_template else set()
    return Doomed(guest, status, disks, [snapshot.name for snapshot in snapshots], clones)


async def _linked_clones(cluster: Cluster, guest: Guest, disks: list[OwnedDisk]) -> set[int]:
    """A linked clone's volume has that of its template in front."""
    paths = {api_path("nodes", guest.node, "storage", storage_of(disk.volume), "content") for disk in disks}
    content = {"content": DISK_CONTENT[guest.kind]}
    listings = await asyncio.gather(*(cluster.api.rows(path, Json, content) for path in paths))
    bases = tuple(f"{disk.volume}/" for disk in disks)
    volumes = (str(row.get("volid")) for rows in listings for row in rows)
    return {owner for volume in volumes if volume.startswith(bases) and (owner := owner_of(volume))}


def _steps(doomed: Doomed, backup: Backup | None, replications: Sequence[Replication]) -> list[Step]:
    guest, status = doomed.guest, doomed.status
    parts = [f"delete {guest.label} with {', '.join(disk.label for disk in doomed.disks) or 'no disks'}"]
    if doomed.snapshots:
        parts.append(f"its snapshots {', '.join(doomed.snapshots)}")
    if backup:
        parts.append(f"last backup {utc(backup.ctime)} on {backup.storage.storage}")
    if status.ha.managed or guest.hastate:
        parts.append("leaves HA")
    if targets := [job.target for job in replications if job.guest == guest.vmid]:
        parts.append(f"ends replication to {', '.join(targets)}")
    if doomed.clones:
        parts.append(f"after its linked clones {', '.join(map(str, sorted(doomed.clones)))}")
    # A token with rights through a pool gets 403 on a deleted guest's config, so the list must show it.
    gone = Fact(
        f"{guest.label} is gone", "/cluster/resources", params={"type": "vm"}, row={"vmid": guest.vmid}, absent=True
    )
    deletion = Step(
        "; ".join(parts),
        "DELETE",
        guest.path(),
        {"purge": 1},  # Left in a backup job, its ID would fail that job each night.
        guards=[state_fact(guest, "stopped")],
        stage=1 if doomed.clones else 0,
        end=EndState(expect=[gone], verify_last=True),
    )
    if backup and backup.size is not None:  # One without a size came from the prune preview, and is in no listing.
        only = {"content": "backup", "vmid": guest.vmid}
        deletion.guards.append(listed_fact(f"{backup.volid} exists", backup.storage, backup.volid, only))
    if status.state == "stopped":
        return [deletion]
    return [power_step(guest, "stop", status.state, is_ha=status.ha.managed), deletion]
