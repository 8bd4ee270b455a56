"""Rolling back to snapshots, and deleting them."""

import asyncio
import time
from typing import Annotated

from pve_steward.errors import did_you_mean, invalid, not_found, shorten, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import Snapshot, read_config, read_snapshots, read_status
from pve_steward.pve.guests.steps.power import HA_SECONDS, state_fact
from pve_steward.pve.inventory.arguments import GuestFilter, GuestRef
from pve_steward.pve.inventory.planning import Skipped, inspect_each, locked, names_or_count, unprotected
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.nodes.reads import check_our_clock
from pve_steward.pve.snapshots.decisions import check_can_roll_back
from pve_steward.pve.storage.reads.abilities import read_abilities
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import DAY, age_days, count, utc
from pve_steward.wire.reader import Json

# What a snapshot records about itself, and what a rollback leaves alone.
NOT_SETTINGS = ("digest", "parent", "description", "snaptime", "vmstate", "running", "vmgenid", "unused", "lock")


@tool("snapshots", "Roll back to a snapshot", risks=("destructive",))
async def rollback_snapshot(
    cluster: Cluster,
    *,
    guest: GuestRef,
    name: Annotated[str, about("From list_snapshots")],
    start: Annotated[bool, about("Run afterwards; default as now")] | None = None,
) -> Plan:
    """Return a guest to a snapshot, losing all changes since. For backups use restore_backup."""
    api = cluster.api
    found = await cluster.guest(guest)
    whole = (await cluster.scoped()).whole
    if found.node in whole.down_nodes:
        raise node_offline(found.node)
    snapshots, status, config, abilities = await asyncio.gather(
        read_snapshots(api, found), read_status(api, found), read_config(api, found), read_abilities(cluster)
    )
    snapshot = _named(found, snapshots, name.strip())
    if status.lock:
        raise locked(found, status.lock)
    saved = GuestConfig(await api.get(found.path("snapshot", snapshot.name, "config"), Json))
    check_can_roll_back(found, snapshot, snapshots, saved, abilities)
    is_running = status.status == "running"
    forced = ""
    if snapshot.vmstate:
        forced = "the snapshot holds its RAM"
    elif status.ha.managed and status.ha.state == "started":
        forced = "HA keeps it running"
    if forced and start is False:
        raise invalid(f"{found.label} will run after the rollback, because {forced}.", "Leave out `start`.")
    runs = bool(forced) or (is_running if start is None else start)
    start_seconds = 30 if runs else 3
    rolled_back = {"parent": snapshot.name, "lock": None}
    step = Step(
        f"roll back {found.label} to {snapshot.name}",
        "POST",
        found.path("snapshot", snapshot.name, "rollback"),
        {"start": 1} if runs and not snapshot.vmstate else {},
        guards=[_same_snapshot(found, snapshot)],
        end=EndState(
            expect=[
                Fact(f"{found.label} is at {snapshot.name}", found.path("config"), rolled_back),
                state_fact(found, "running" if runs else "stopped"),
            ],
            patience=HA_SECONDS if status.ha.managed else start_seconds,
        ),
    )
    afterwards = "runs" if runs else "stays stopped"
    if snapshot.vmstate:
        afterwards = "resumes from its saved RAM"
    state = f"{found.label} {'is hard-stopped, and ' if is_running else ''}{afterwards} afterwards."
    return Plan(step.summary, [step], [*_losses(snapshot, config, saved), state])


def _named(guest: Guest, snapshots: list[Snapshot], name: str) -> Snapshot:
    alike = [each for each in snapshots if each.name.lower() == name.lower()]
    alike = [each for each in alike if each.name == name] or alike
    if len(alike) != 1:
        names = [each.name for each in snapshots]
        raise not_found(f"snapshot of {guest.label} named", name, names, f"It has {some(names, 20) or 'none'}.")
    return alike[0]


def _losses(snapshot: Snapshot, config: GuestConfig, saved: GuestConfig) -> list[str]:
    """Settings are named without their values, which may be secret."""
    age = age_days(snapshot.snaptime)
    losses = [f"Lost: all data written since {utc(snapshot.snaptime)}{f' ({age} days)' if age else ''}."]
    keys = (key for key in sorted({*config, *saved}) if not key.startswith(NOT_SETTINGS))
    # Only the present config masks the cloud-init password, so the two cannot be compared.
    if changed := [key for key in keys if str(config.get(key)) != str(saved.get(key)) and key != "cipassword"]:
        losses.append(f"These settings go back too: {', '.join(changed)}. Disks added since are detached, not deleted.")
    return losses


def _same_snapshot(guest: Guest, snapshot: Snapshot) -> Fact:
    says = f"{guest.label} has the same snapshot {snapshot.name}"
    return Fact(says, guest.path("snapshot"), {"snaptime": snapshot.snaptime}, row={"name": snapshot.name})


@tool("snapshots", "Delete snapshots", risks=("destructive",), wide=True, narrowing=("guests", "name", "max_age_days"))
async def delete_snapshots(
    cluster: Cluster,
    *,
    guests: GuestFilter | None = None,
    name: Annotated[str, about("Only this snapshot")] | None = None,
    max_age_days: Annotated[float, about("Only older ones", gt=0)] | None = None,
) -> Plan:
    """Delete snapshots by name or age, on all guests unless `guests` is given. The guests' present data
    stays. For backups use prune_backups."""
    name = None if name and name.strip() == "*" else name
    if not name and max_age_days is None:
        raise invalid("Neither `name` nor `max_age_days` was given.", "Give one; list_snapshots shows what there is.")
    cutoff = None if max_age_days is None else time.time() - max_age_days * DAY

    def goes(snapshot: Snapshot) -> bool:
        is_old = cutoff is None or snapshot.is_older_than(cutoff)
        return is_old and (not name or snapshot.name == name.strip())

    skipped = Skipped()
    selected = [guest for guest in await cluster.guests(guests) if not guest.is_template]
    found = await inspect_each(cluster, selected, lambda guest: read_snapshots(cluster.api, guest), skipped)
    doomed = {guest.vmid: list(filter(goes, snapshots)) for guest, snapshots in found}
    steps, changed = [], []
    for guest in await unprotected(cluster, [each for each, _ in found if doomed[each.vmid]], guests or [], skipped):
        if guest.lock:
            skipped.blocked(guest, locked(guest, guest.lock))
        else:
            steps += [_deletion_step(guest, snapshot) for snapshot in doomed[guest.vmid]]
            changed.append(guest)
    if not steps:
        hint = did_you_mean(name, {each.name for _, there in found for each in there} - {name}) if name else ""
        what = f" named {shorten(name, 60)}" if name else ""
        if cutoff:
            what += f" older than {max_age_days:g} days"
        return Plan(skipped.nothing_left(f"There is no snapshot{what}.{hint}"))
    if cutoff:
        await check_our_clock(cluster.api, changed[0].node)
    what = f"the snapshot {doomed[changed[0].vmid][0].name}" if len(steps) == 1 else count(len(steps), "snapshot")
    return Plan(f"delete {what} of {names_or_count(changed)}", steps, skipped.warnings, left_alone=skipped.warnings)


def _deletion_step(guest: Guest, snapshot: Snapshot) -> Step:
    row = {"name": snapshot.name}
    return Step(
        f"delete {snapshot.name} of {guest.label}, {age_days(snapshot.snaptime)} days old",
        "DELETE",
        guest.path("snapshot", snapshot.name),
        guards=[_same_snapshot(guest, snapshot)],
        end=EndState(
            expect=[
                Fact(f"{guest.label} has no snapshot {snapshot.name}", guest.path("snapshot"), row=row, absent=True)
            ]
        ),
    )
