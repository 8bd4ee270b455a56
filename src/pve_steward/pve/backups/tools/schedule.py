"""Creating and editing Proxmox's own backup jobs."""

import asyncio
import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from pve_steward.config.settings import Retention
from pve_steward.errors import invalid, not_found, some
from pve_steward.gate.plan import EndState, Fact, Plan, Step
from pve_steward.pve.backups.arguments import (
    KeepDaily,
    KeepHourly,
    KeepLast,
    KeepMonthly,
    KeepWeekly,
    KeepYearly,
    given_rules,
)
from pve_steward.pve.backups.decisions.retention import PERIODS, describe, from_proxmox, to_proxmox
from pve_steward.pve.backups.reads.job_retention import pruned_next, retention_of
from pve_steward.pve.backups.reads.jobs import BackupJob, read_jobs
from pve_steward.pve.backups.steps import amount
from pve_steward.pve.inventory.arguments import StorageName
from pve_steward.pve.inventory.decisions.selectors import select, split_terms
from pve_steward.pve.inventory.planning import names_or_count
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.reads.storages import storages_holding
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import print_properties, split_list

Options = dict[str, Any]
"""A job's settings under Proxmox's names. None is one that it lacks."""

NEW_JOB = {"mode": "snapshot", "compress": "zstd", "notes-template": "{{guestname}}"}
SELECTION = ("vmid", "all", "exclude", "pool")


@tool("backups", "Schedule backups", risks=("disruptive", "destructive"))
async def schedule_backup(
    cluster: Cluster,
    *,
    job: Annotated[str, about("ID from analyze_backups, or a new one")],
    schedule: Annotated[str, about("Node time, as 03:00 or sun 01:00", max_length=128)] | None = None,
    storage: StorageName | None = None,
    guests: Annotated[list[str], about("Selectors to add; * is all, later ones too")] | None = None,
    remove_guests: Annotated[list[str], about("Selectors to drop")] | None = None,
    enabled: Annotated[bool, about("false pauses it")] | None = None,
    keep_last: KeepLast | None = None,
    keep_hourly: KeepHourly | None = None,
    keep_daily: KeepDaily | None = None,
    keep_weekly: KeepWeekly | None = None,
    keep_monthly: KeepMonthly | None = None,
    keep_yearly: KeepYearly | None = None,
) -> Plan:
    """Create or edit a recurring backup job; what is not given stays. keep_* as in prune_backups; 0 drops a rule.
    For one backup now use create_backup."""
    inventory, jobs = await asyncio.gather(cluster.inventory(), read_jobs(cluster.api))
    name = job.strip()
    alike = [each for each in jobs if each.id.lower() == name.lower()]
    existing = min(alike, key=lambda each: each.id != name, default=None)  # The exact spelling comes first.
    if existing is None:
        _check_new(name, jobs, complete=bool(schedule and storage and guests))
    before = existing or BackupJob(name)
    wanted, member_words = _membership(before, guests or [], remove_guests or [], inventory)
    wanted["storage"] = storages_holding(inventory, "backup", storage, None)[0].storage if storage else before.storage
    if schedule:
        wanted["schedule"] = schedule.strip()
    if enabled is not None:
        wanted["enabled"] = int(enabled)
    rules = given_rules(keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly, keep_yearly)
    if rules:
        policy = replace(await retention_of(cluster, replace(before, storage=wanted["storage"])), **rules)
        wanted |= {"prune-backups": print_properties(to_proxmox(policy)), "remove": 1}
    was = _options_of(before)
    changes = {key: value for key, value in wanted.items() if value != was[key] or (key == "storage" and not existing)}
    if not changes:
        return Plan(f"The job {before.id} is already set so.")
    after = msgspec.convert({k: v for k, v in (was | changes).items() if v is not None}, BackupJob, strict=False)
    after.next_run = None if "schedule" in changes else before.next_run
    words = member_words + _setting_words(changes, from_proxmox(after.prune_backups))
    summary = f"{'change' if existing else 'create'} the backup job {before.id}: {', '.join(words)}"
    step = _edit_step(summary, was, changes) if existing else _creation_step(summary, name, changes)
    return Plan(summary, [step], await _consequences(cluster, after))


def _check_new(name: str, jobs: Sequence[BackupJob], *, complete: bool) -> None:
    if not complete:
        known = [job.id for job in jobs]
        next = f"The jobs are: {some(known) or 'none'}. A new one needs schedule, storage and guests."
        raise not_found("backup job", name, known, next)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{1,49}", name):
        raise invalid("A job's ID is a letter and then 1 to 49 letters, digits, - or _.", "Try one such as weekly-lab.")


def _id_list(ids: set[int]) -> str | None:
    return ",".join(map(str, sorted(ids))) or None


def _options_of(job: BackupJob) -> Options:
    retention = print_properties(to_proxmox(from_proxmox(job.prune_backups))) if job.prune_backups else None
    return {
        "id": job.id,
        "schedule": job.schedule,
        "storage": job.storage,
        "node": job.node,
        "enabled": int(job.enabled),
        "remove": int(job.remove),
        "prune-backups": retention,
        "vmid": _id_list(job.listed),
        "all": 1 if job.all else None,
        "exclude": _id_list(job.excluded),
        "pool": job.pool,
    }


def _membership(job: BackupJob, add: list[str], drop: list[str], inventory: Inventory) -> tuple[Options, list[str]]:
    """Proxmox replaces a job's members with what it is sent, so the present ones are sent along."""
    added, dropped = select(inventory, add), select(inventory, drop, former_ids=True)
    gone = {vmid for vmid in job.listed - inventory.by_id.keys() if str(vmid) in split_terms(drop)}
    everyone = "*" in split_terms(add)
    unwanted = {guest.vmid for guest in dropped}
    elsewhere = [guest.label for guest in added if job.node not in (None, guest.node)]
    if elsewhere and not everyone:
        raise invalid(f"The job {job.id} runs only on {job.node}, so not for {some(elsewhere)}.", "Use another job.")
    eligible = (guest for guest in added if guest.vmid not in unwanted and job.node in (None, guest.node))
    joining = [guest for guest in eligible if not job.selects(guest, inventory)]
    leaving = [guest for guest in dropped if job.selects(guest, inventory) is not False]
    words = [f"{verb} {names_or_count(each)}" for verb, each in (("add", joining), ("drop", leaving)) if each]
    if gone:
        words.append(f"drop {_id_list(gone)}")
    joins = {guest.vmid for guest in joining}
    leaves = {guest.vmid for guest in leaving} | gone
    if everyone and not job.all:
        excluded = (inventory.by_id.keys() - {guest.vmid for guest in added} - job.listed) | unwanted
        selection = {"all": 1, "vmid": None, "pool": None, "exclude": _id_list(excluded)}
        return selection, [f"all guests but {_id_list(excluded)}" if excluded else "all guests"]
    if not words:
        if not (job.all or job.pool or job.listed):
            raise invalid("The job would back up no guest.", "Give `guests` that match some.")
        return {}, []
    if job.pool:
        raise invalid(
            f"The job {job.id} backs up the pool {job.pool}.", "Change that pool's members, or use another job."
        )
    if job.all:
        return {"exclude": _id_list((job.excluded - joins) | leaves)}, words
    if not (members := (job.listed | joins) - leaves):
        raise invalid(f"That would leave the job {job.id} without guests.", "Pause it with enabled=false instead.")
    return {"vmid": _id_list(members)}, words


def _setting_words(changes: Options, policy: Retention) -> list[str]:
    words = []
    if "schedule" in changes:
        words.append(f"at {changes['schedule']}")
    if "storage" in changes:
        words.append(f"to {changes['storage']}")
    if "enabled" in changes:
        words.append("enable" if changes["enabled"] else "disable")
    if "prune-backups" in changes or "remove" in changes:
        words.append(describe(policy) or "keep all")
    return words


def _job_fact(says: str, name: str, options: Options) -> Fact:
    """Proxmox answers 400 for a job that does not exist, so this reads the list."""
    has: Options = {key: split_list(value) if key in SELECTION else value for key, value in options.items()}
    if has.get("prune-backups"):
        numbers = to_proxmox(from_proxmox(has["prune-backups"]))
        has["prune-backups"] = {key: numbers[key] for key in numbers if key.replace("-", "_") in PERIODS}
    # A value at its default is not compared, since the job may or may not spell it out.
    ignored = [key for key, default in (("remove", 1), ("all", [])) if has.get(key) == default]
    return Fact(says, "/cluster/backup", {k: v for k, v in has.items() if k not in ignored}, row={"id": name})


def _creation_step(summary: str, name: str, options: Options) -> Step:
    params = {key: value for key, value in options.items() if value is not None}
    made = _job_fact(f"the job {name} is as planned", name, params)
    gone = replace(_job_fact(f"there is no job {name}", name, {}), absent=True)
    path = api_path("cluster", "backup", name)
    undo = Step(f"delete the backup job {name}", "DELETE", path, guards=[made], end=EndState(expect=[gone]))
    return Step(
        summary, "POST", "/cluster/backup", {"id": name, **NEW_JOB, **params}, [gone], EndState([made]), undo=[undo]
    )


def _edit_step(summary: str, was: Options, changes: Options, *, undoable: bool = True) -> Step:
    name = was["id"]
    earlier = {key: was[key] for key in changes}
    params = {key: value for key, value in changes.items() if value is not None}
    if removed := [key for key, value in changes.items() if value is None]:
        params["delete"] = ",".join(removed)
    basis = {key: was[key] for key in (*SELECTION, "prune-backups", *changes) if key not in ("storage", "enabled")}
    guard = _job_fact(f"the job {name} is as it was when this was planned", name, basis)
    expect = _job_fact(f"the job {name} is as planned", name, changes)
    step = Step(
        summary, "PUT", api_path("cluster", "backup", name), params, [guard], EndState([expect]), earlier=earlier
    )
    if undoable:
        step.undo = [_edit_step(f"put the backup job {name} back", was | changes, earlier, undoable=False)]
    return step


async def _consequences(cluster: Cluster, job: BackupJob) -> list[str]:
    if not job.enabled:
        return [f"The job {job.id} is disabled, so it backs up nothing."]
    inventory = await cluster.inventory()
    policy = await retention_of(cluster, job)
    members = [guest for guest in inventory.guests if job.selects(guest, inventory)]
    by_node = {row.node: row for row in inventory.storages if row.storage == job.storage}
    notes = []
    if cut_off := [guest.label for guest in members if guest.node not in by_node]:
        notes.append(f"The backups of {', '.join(cut_off)} will fail: their node does not have {job.storage}.")
    if not describe(policy):
        return [*notes, f"The job has no retention, so its backups pile up on {job.storage}."]
    reached = [(guest, by_node[guest.node]) for guest in members if guest.node in by_node]
    doomed, complete = await pruned_next(cluster, job, policy, reached)
    owners = {backup.vmid for backup in doomed}
    names = ", ".join(guest.label for guest in members if guest.vmid in owners)
    outcome = f"{amount(doomed)}, of {names}" if doomed else "nothing"
    where = "" if complete else " on the storage that could be read"
    return [*notes, f"Under {describe(policy)}, its next run would prune{where} {outcome}."]
