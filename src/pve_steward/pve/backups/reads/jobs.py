"""Scheduled backup jobs, whom they cover, and what failed when they ran."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from pve_steward.errors import abridge
from pve_steward.pve.backups.decisions.membership import Membership
from pve_steward.pve.client.tasks import Task, parse_upid, read_log
from pve_steward.pve.inventory.reads import Guest, Inventory, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.units import DAY
from pve_steward.wire.numbers import Timestamp, Whole, wholes
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_on, split_list
from pve_steward.wire.reader import Reader
from pve_steward.wire.secrets import redact_text

RUN_HISTORY_DAYS = 8
RUNS_PER_NODE = 500
LOGS_PER_NODE = 5
GUEST_FAILED = re.compile(r"ERROR: Backup of VM (\d+) failed - (.*)")
RUN_STORAGE = re.compile(r"starting new backup job: .*--storage (\S+)")


class BackupJob(Struct, rename="kebab", dict=True):
    id: str
    enabled: bool = True
    schedule: str | None = None
    storage: str = "local"
    node: str | None = None
    all: bool = False
    pool: str | None = None
    vmid: str | int | None = None
    exclude: str | int | None = None
    remove: bool = True
    prune_backups: dict[str, Any] | str | None = None
    fleecing: dict[str, Any] | str | None = None
    maxfiles: Whole | None = None
    """Version 8's older way to say keep-last."""
    next_run: Timestamp | None = None

    @cached_property
    def listed(self) -> set[int]:
        return set(wholes(split_list(self.vmid)))

    @cached_property
    def excluded(self) -> set[int]:
        return set(wholes(split_list(self.exclude)))

    @cached_property
    def membership(self) -> Membership:
        return Membership(node=self.node, pool=self.pool, listed=self.listed, all=self.all, excluded=self.excluded)

    def selects(self, guest: Guest, inventory: Inventory) -> bool | None:
        """None where its pool is hidden from the token."""
        return self.membership.includes(guest, inventory)


class VzdumpDefaults(Struct):
    """What a node's vzdump.conf sets for a backup that does not say."""

    storage: str = "local"
    mode: str | None = None


class Failure(NamedTuple):
    vmid: int | None
    """None for a run that failed before it reached any guest."""
    node: str
    time: int
    storage: str | None
    error: str
    upid: str


class _Volume(Struct, gc=False):
    id: str
    included: bool = True
    reason: str = ""


class _Member(Struct, gc=False):
    id: Whole
    children: list[_Volume] = []


class _Members(Struct):
    children: list[_Member] = []


async def read_jobs(api: Reader) -> list[BackupJob]:
    return sorted(await api.rows("/cluster/backup", BackupJob), key=lambda job: (not job.enabled, job.id))


def edited_job(before: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """A job's options as Proxmox leaves them after a PUT. One way of selecting guests displaces the others."""
    removed = {"delete", *split_list(params.get("delete"))}
    job = {key: value for key, value in before.items() if key not in removed}
    job |= {key: value for key, value in params.items() if key != "delete" and value is not None}
    if "exclude" in job and "pool" not in job:
        job["all"] = 1
    displaced: tuple[str, ...] = ()
    if params.get("vmid") is not None:
        displaced = ("all", "exclude", "pool")
    elif is_on(params.get("all")):
        displaced = ("vmid", "pool")
    elif job.get("pool"):
        displaced = ("vmid", "all", "exclude")
    return {key: value for key, value in job.items() if key not in displaced}


async def read_left_out(api: Reader, jobs: Sequence[BackupJob]) -> dict[int, list[str]]:
    """The disks and mount points that these jobs skip, by guest. One request for each job."""
    paths = (api_path("cluster", "backup", job.id, "included_volumes") for job in jobs)
    left_out = {}
    for members in await asyncio.gather(*(api.get(path, _Members) for path in paths)):
        for guest in members.children:
            # An EFI disk without UEFI firmware holds nothing.
            skipped = (disk for disk in guest.children if not disk.included and "efidisk" not in disk.reason)
            if keys := [disk.id.partition(":")[2] for disk in skipped]:
                left_out[guest.id] = keys
    return left_out


async def read_failures(cluster: Cluster, seconds: float) -> list[Failure]:
    """Of the last eight days, newest first. A job's task names no guest and ends "job errors", so its log is read."""
    scoped = await cluster.scoped()
    params = {"typefilter": "vzdump", "since": int(time.time() - RUN_HISTORY_DAYS * DAY), "limit": RUNS_PER_NODE}

    async def read(node: Node) -> list[Failure]:
        runs = sorted(await cluster.api.rows(node.path("tasks"), Task, params), key=lambda run: -run.starttime)
        failed = [run for run in runs if run.failed]
        read_in_full = sorted(failed, key=lambda run: run.vmid is not None)[:LOGS_PER_NODE]
        upids = [upid for run in read_in_full if (upid := parse_upid(run.upid))]
        logs = await asyncio.gather(*(read_log(cluster.api, upid) for upid in upids))
        log_of = {upid.text: log for upid, log in zip(upids, logs, strict=True)}
        explained = [run for run in failed if run.upid in log_of or run.vmid is not None]
        return [failure for run in explained for failure in _failures_in(run, log_of.get(run.upid, []))]

    nodes = [node for node in scoped.visible.nodes if not node.is_down]
    found = [each for _, failures in await cluster.survey("the backup runs", nodes, read, seconds) for each in failures]
    visible = (each for each in found if each.vmid is None or each.vmid in scoped.visible.by_id)
    return sorted(visible, key=lambda failure: -failure.time)


def _failures_in(run: Task, log: list[str]) -> list[Failure]:
    storage = next((start[1] for start in map(RUN_STORAGE.search, log[:5]) if start), None)
    errors: dict[int | None, str] = {}
    for line in log:
        if found := GUEST_FAILED.match(line):
            errors[int(found[1])] = found[2]
    if not storage and (named := re.search(r"storage (?:information for )?'([^']+)'", run.verdict or "")):
        storage = named[1]
    return [
        Failure(vmid, run.node, run.starttime, storage, abridge(redact_text(error), 160), run.upid)
        for vmid, error in (errors or {run.vmid: run.verdict or ""}).items()
    ]
