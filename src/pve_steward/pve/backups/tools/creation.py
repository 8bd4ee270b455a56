"""Backing guests up now."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from pve_steward.errors import StewardError, invalid, some
from pve_steward.gate.plan import EndState, Plan, Step
from pve_steward.gate.read_back import Finished, ReadBack, Report, not_as_planned
from pve_steward.pve.backups.decisions.retention import (
    Removal,
    coming_backup,
    describe,
    keep_rules,
    removals,
    sparing_last,
)
from pve_steward.pve.backups.reads.backups import Backups, is_backup_server, read_backups_on
from pve_steward.pve.backups.reads.job_retention import read_native_retention, read_zone
from pve_steward.pve.backups.reads.jobs import BackupJob, read_jobs
from pve_steward.pve.backups.steps import backup_deletion, removable
from pve_steward.pve.client.failures import grant_of
from pve_steward.pve.client.tasks import parse_upid, read_log
from pve_steward.pve.inventory.arguments import GuestList
from pve_steward.pve.inventory.planning import Skipped, locked, names_or_count
from pve_steward.pve.inventory.reads import Guest, Inventory, Storage
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.storage.reads.storages import configured, storages_holding
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.units import count, size_text
from pve_steward.wire.paths import api_path, node_of

Mode = Literal["snapshot", "suspend", "stop"]
ARCHIVE = re.compile(r"creating .*archive '(?:/.*/)?([^']+)'")


@tool("backups", "Back up guests", risks=("safe", "destructive"))
async def create_backup(
    cluster: Cluster,
    *,
    guests: GuestList,
    storage: Annotated[str, about("Default: that of their backup job")] | None = None,
    mode: Annotated[Mode, about("Default snapshot: stays running")] = "snapshot",
    notes: Annotated[str, about("Why it was made", max_length=400)] | None = None,
    protected: Annotated[bool, about("Never prune it")] = False,
    prune: Annotated[bool, about("Then apply the storage's retention")] = False,
) -> Plan:
    """Back up guests now; returns the new volumes. For recurring backups use schedule_backup."""
    skipped = Skipped()
    places = await _places(cluster, await cluster.guests(guests), storage, mode, skipped)
    params: dict[str, Any] = {"mode": mode, "remove": 0, "notes-template": _notes_template(notes)}
    if protected:
        params["protected"] = 1

    async def plan(members: list[tuple[Guest, Storage]]) -> list[Step]:
        try:
            return await _steps(cluster, members, params, prune, skipped)
        except StewardError as error:
            for guest, _ in members:
                skipped.blocked(guest, error)
            return []

    steps = [step for found in await asyncio.gather(*map(plan, places.values())) for step in found]
    made = [step.params for step in steps if step.method == "POST"]
    if not made:
        return Plan(skipped.nothing_left())
    inventory = await cluster.inventory()
    subject = names_or_count([inventory.by_id[each["vmid"]] for each in made])
    summary = f"back up {subject} to {some(sorted({each['storage'] for each in made}), 3)}"
    if mode != "snapshot":
        summary += f" in {mode} mode"
    if deletions := len(steps) - len(made):
        summary += f" and delete {count(deletions, 'older backup')}"
    return Plan(summary, steps, skipped.warnings, include_last=False, parallel=1, left_alone=skipped.warnings)


class NewBackup(Struct, ReadBack, tag="new_backup"):
    """Proxmox returns no volume, and answers a bare "OK" where it found nothing to back up."""

    async def read(self, finished: Finished[Cluster]) -> Report:
        cluster, params = finished.view, finished.step.params
        upid = parse_upid(finished.task_id)
        log = await read_log(cluster.api, upid) if upid else []
        name = next((found[1] for found in map(ARCHIVE.search, log) if found), None)
        storage = (await cluster.inventory()).storage(params["storage"], node_of(finished.step.path))
        listed = (await read_backups_on(cluster, storage, [str(params["vmid"])])).found
        # The name in the log tells our backup from one that a job made meanwhile. A storage plugin may log none.
        if name:
            made = [each for each in listed if each.volid.endswith(f":backup/{name}")]
        else:
            made = [each for each in listed if upid and each.ctime >= upid.started and each.is_dated]
        backup = next(iter(made), None)
        if backup is None:
            raise not_as_planned(f"Proxmox reported success, but {storage.label} holds no new backup of this guest.")
        return Report("" if backup.size is None else size_text(backup.size), {"volumes": [backup.volid]})


async def _places(
    cluster: Cluster, guests: Sequence[Guest], storage: str | None, mode: Mode, skipped: Skipped
) -> dict[str, list[tuple[Guest, Storage]]]:
    """Each guest with the storage as its own node sees it, by distinct storage."""
    scoped = await cluster.scoped()
    jobs = [] if storage else await cluster.warnings.attempt("the backup jobs", read_jobs(cluster.api)) or []
    if storage:
        storages_holding(scoped.visible, "backup", storage, None)
    places = defaultdict(list)
    for guest in guests:
        try:
            _check_possible(guest, mode, scoped.whole)
            place = _storage_for(guest, storage, jobs, scoped.visible)
        except StewardError as error:
            skipped.blocked(guest, error)
        else:
            places[place.label].append((guest, place))
    return places


def _check_possible(guest: Guest, mode: Mode, inventory: Inventory) -> None:
    if guest.node in inventory.down_nodes:
        raise node_offline(guest.node)
    if guest.lock:
        raise locked(guest, guest.lock)
    if mode == "stop" and guest.hastate == "started":
        raise StewardError("unsupported", "Proxmox does not stop a guest under HA for a backup", "Use snapshot mode.")


def _storage_for(guest: Guest, name: str | None, jobs: Sequence[BackupJob], inventory: Inventory) -> Storage:
    if name:
        return inventory.storage(name, guest.node)
    usable = storages_holding(inventory, "backup", None, guest.node)
    enabled = [job for job in jobs if job.enabled]
    usual = {job.storage for job in enabled if job.selects(guest, inventory)} or {job.storage for job in enabled}
    match [storage for storage in usable if storage.storage in usual] or usable:
        case [storage]:
            return storage
        case _:
            choices = some(storage.storage for storage in usable) or "none that this token sees"
            raise invalid("no single storage is the usual one", f"Give `storage`; {guest.node} has {choices}.")


async def _steps(
    cluster: Cluster, members: list[tuple[Guest, Storage]], params: dict[str, Any], prune: bool, skipped: Skipped
) -> list[Step]:
    """For the guests that share one distinct storage."""
    storage = members[0][1]
    listed, native = await asyncio.gather(
        read_backups_on(cluster, storage, [str(guest.vmid) for guest, _ in members]),
        read_native_retention(cluster.api, storage),
    )
    params = params | {"storage": storage.storage} | ({} if is_backup_server(storage) else {"compress": "zstd"})
    # Told not to prune, Proxmox fails a backup that would exceed the retention, unless that is lifted too.
    limit = 0 if "protected" in params else sum(keep_rules(native).values())
    if limit and listed.rights.has(f"/storage/{storage.storage}", "Datastore.Allocate"):
        params["prune-backups"] = "keep-all=1"
        limit = 0
    # Proxmox counts unfinished snapshots towards that limit too.
    held = Counter(each.vmid for each in listed.with_unfinished if not each.protected and not each.foreign)
    steps, backed_up = [], []
    for guest, _ in members:
        if limit and held[guest.vmid] >= limit:
            skipped.blocked(guest, _at_the_limit(cluster, storage, limit))
            continue
        path = api_path("nodes", guest.node, "vzdump")
        summary = f"back up {guest.label}"
        own = params | {"vmid": guest.vmid}
        steps.append(Step(summary, "POST", path, own, chain=str(guest.vmid), end=EndState(read_back=NewBackup())))
        backed_up.append(guest)
    _warn_of_space(cluster, storage, backed_up, listed)
    if prune:
        policy = configured(cluster.target.retention, storage) or native
        if not describe(policy):
            cluster.warnings.add(f"{storage.storage} has no retention, so nothing is pruned.")
        own_backups = [each for guest in backed_up for each in listed.by_guest.get(guest.vmid, ())]
        coming = [] if "protected" in params else [coming_backup(guest, storage, time.time()) for guest in backed_up]
        doomed = removals([*own_backups, *coming], policy, await read_zone(cluster.api, storage.node, policy))
        steps += await _pruning_steps(cluster, doomed, listed)
    return steps


async def _pruning_steps(cluster: Cluster, doomed: Sequence[Removal], listed: Backups) -> list[Step]:
    """Each follows its guest's backup, and is skipped if that fails."""
    going = sparing_last(doomed, (each for own in listed.by_guest.values() for each in own))
    if len(going) < len(doomed):
        cluster.warnings.add(
            "Each guest's previous backup stays too, since the new one is unproven; prune_backups removes it."
        )
    inventory = await cluster.inventory()
    return [
        replace(backup_deletion(backup, reason, inventory), chain=str(backup.vmid))
        for backup, reason in await removable(cluster, going, listed.rights, by_configured_retention=False)
    ]


def _at_the_limit(cluster: Cluster, storage: Storage, limit: int) -> StewardError:
    cure = grant_of("Datastore.Allocate", f"/storage/{storage.storage}", cluster.api.principal)
    return StewardError(
        "backup_limit",
        f"the retention of {storage.storage} allows {count(limit, 'backup')}, and Proxmox refuses one more",
        f"Use prune_backups first, pass protected=true, or let the token exceed it: {cure}",
    )


def _warn_of_space(cluster: Cluster, storage: Storage, guests: Sequence[Guest], listed: Backups) -> None:
    needed = sum(newest.size or 0 for guest in guests if (newest := listed.newest(guest.vmid)))
    free = (storage.maxdisk or 0) - (storage.disk or 0)
    if storage.maxdisk and needed > free and not is_backup_server(storage):
        cluster.warnings.add(
            f"{storage.label} has {size_text(free)} free, but the last backups took {size_text(needed)}."
        )


def _notes_template(notes: str | None) -> str:
    """Proxmox expands `{{x}}` and backslashes, and takes one line."""
    text = (notes or "").strip().replace("\\", "\\\\").replace("\r", "").replace("\n", "\\n")
    return "{{guestname}}" + (f": {re.sub(r'[{](?=[{])', '{ ', text)}" if text else "")
