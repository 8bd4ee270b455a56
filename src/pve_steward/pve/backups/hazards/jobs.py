"""Backups that hold less than they seem to, and edits that leave a backup job's guests with fewer or worse backups."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator

import msgspec

from pve_steward.config.settings import Action, Risk
from pve_steward.errors import invalid
from pve_steward.gate.facts import stale
from pve_steward.pve.backups.decisions.options import takes_storages_retention
from pve_steward.pve.backups.decisions.retention import describe, keep_rules
from pve_steward.pve.backups.decisions.schedules import frequency_of
from pve_steward.pve.backups.endpoints import BACK_UP, CREATE_JOB, EDIT_JOB
from pve_steward.pve.backups.reads.job_retention import pruned_next, retention_of
from pve_steward.pve.backups.reads.jobs import BackupJob, VzdumpDefaults, edited_job
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of
from pve_steward.pve.storage.reads.storages import configured
from pve_steward.wire.loose_types import in_shape
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_on
from pve_steward.wire.reader import Json

HOLLOW = "will lack the files that exclude-path matches, yet count as whole when retention prunes the older ones"
TIMING = ("schedule", "dow", "starttime")


def hollow_backups(proposal: Proposal) -> list[Hazard]:
    return [
        Hazard(number, "destructive", f"The new backups of containers {HOLLOW}.")
        for number, step in enumerate(proposal.steps)
        if step.params.get("exclude-path") and endpoint_of(step) in (BACK_UP, CREATE_JOB, EDIT_JOB)
    ]


async def weakened_jobs(proposal: Proposal) -> list[Hazard]:
    edited: dict[str, Json] = {}
    hazards = []
    for number, step in enumerate(proposal.steps):
        if endpoint_of(step) is CREATE_JOB and takes_storages_retention(step.params):
            job = _as_job({"id": "", **step.params})
            if rules := describe(await retention_of(proposal.cluster, job)):
                says = f"Each run of the new job prunes older backups under the retention of {job.storage}: {rules}."
                hazards.append(Hazard(number, "destructive", says, action="delete"))
        elif endpoint_of(step) is EDIT_JOB:
            before = edited.get(step.path) or await proposal.seen.read(step.path, Json)
            if before is None:
                raise stale(f"there is no job at {step.path}")
            edited[step.path] = edited_job(before, step.params)
            hazards += await _JobEdit(proposal, number, before, edited[step.path]).hazards()
    return hazards


class _JobEdit:
    def __init__(self, proposal: Proposal, number: int, before: Json, after: Json) -> None:
        self._proposal, self._number = proposal, number
        self._before, self._after = before, after
        self._old, self._new = _as_job(before), _as_job(after)
        self._whole = proposal.scoped.whole
        had, has = self._members(self._old), self._members(self._new)
        self._leaving, self._staying, self._joining = had - has, had & has, has - had

    async def hazards(self) -> list[Hazard]:
        hazards = list(self._lost_cover())
        if self._staying:
            hazards += [hazard async for hazard in self._shorter_history()]
        if self._joining:
            hazards += [hazard async for hazard in self._for_newcomers()]
        return hazards + await self._interruptions()

    def _lost_cover(self) -> Iterator[Hazard]:
        old, new = self._old, self._new
        if self._leaving:
            yield self._hazard("will no longer back up {}", self._leaving)
        elif self._narrows():
            yield self._hazard("will no longer back up guests that it selects now, or would later", set())
        if self._staying and old.storage != new.storage:
            yield self._hazard(f"will no longer back up {{}} to {old.storage}", self._staying)
        if self._staying and is_on(self._before.get("protected")) and not is_on(self._after.get("protected")):
            yield self._hazard("will no longer protect the backups of {} from pruning", self._staying)

    def _narrows(self) -> bool:
        """Also for guests that the token cannot see, or that are yet to be made."""
        old, new = self._old, self._new
        if new.node not in (None, old.node):
            return True
        if old.pool:
            return new.pool != old.pool and not (new.all and not new.excluded)
        return old.all and not (new.all and new.excluded <= old.excluded)

    async def _shorter_history(self) -> AsyncIterator[Hazard]:
        cluster = self._proposal.cluster
        if self._changes("remove", "prune-backups") and self._old.storage == self._new.storage:
            was, now = await retention_of(cluster, self._old), await retention_of(cluster, self._new)
            old, new = keep_rules(was), keep_rules(now)
            if new and (not old or any(new.get(rule, 0) < number for rule, number in old.items())):
                effect = f"will keep fewer backups of {{}}: {describe(now)}, where it kept {describe(was) or 'all'}"
                yield self._hazard(effect, self._staying, action="delete")
        if self._changes(*TIMING) and (effect_of_timing := await self._effect_of_timing()):
            yield self._hazard(effect_of_timing, self._staying)

    async def _effect_of_timing(self) -> str | None:
        was, now = frequency_of(_schedule(self._before)), frequency_of(_schedule(self._after))
        if not was or not now or was.dates != now.dates:
            return "may back up {} less often, or so often that retention prunes the older backups sooner"
        if now.days < was.days or now.runs < was.runs:
            return "will back up {} less often"
        if now == was:
            return None
        cluster = self._proposal.cluster
        rules = set(keep_rules(await retention_of(cluster, self._new)))
        for storage in self._whole.storages_named(self._new.storage):
            if policy := configured(cluster.target.retention, storage):
                rules |= keep_rules(policy).keys()
        fills_faster = {
            "keep_last": now.runs > was.runs,
            "keep_hourly": now.hours > was.hours,
            "keep_daily": now.days > was.days,
        }
        if any(fills_faster.get(rule) for rule in rules):
            return "will run more often, so retention will prune the older backups of {} sooner"
        return None

    async def _for_newcomers(self) -> AsyncIterator[Hazard]:
        guests = [self._whole.by_id[vmid] for vmid in sorted(self._joining) if vmid in self._whole.by_id]
        containers = {guest.vmid for guest in guests if guest.kind == "lxc"}
        if containers and self._after.get("exclude-path"):
            yield self._hazard(f"will make backups of {{}} that {HOLLOW}", containers)
        cluster = self._proposal.cluster
        policy = await retention_of(cluster, self._new)
        if not keep_rules(policy):
            return
        by_node = {row.node: row for row in self._whole.storages if row.storage == self._new.storage}
        members = [(guest, by_node[guest.node]) for guest in guests if guest.node in by_node]
        doomed, is_complete = await pruned_next(cluster, self._new, policy, members)
        # That one new backup displaces one old one is what any job does. More is a tighter retention for that guest.
        losses = Counter(backup.vmid for backup in doomed)
        if losers := {guest.vmid for guest, _ in members if losses[guest.vmid] > 1 or not is_complete}:
            verb = "will" if is_complete else "may"
            effect = f"{verb} prune several older backups of {{}} at its next run, under {describe(policy)}"
            yield self._hazard(effect, losers, action="delete")

    async def _interruptions(self) -> list[Hazard]:
        affected = self._joining | (self._staying if self._changes("mode") else set())
        stopped, paused = set(), set()
        for guest in (self._whole.by_id[vmid] for vmid in sorted(affected) if vmid in self._whole.by_id):
            mode = self._after.get("mode") or await self._default_mode(guest.node)
            if mode == "stop":
                stopped.add(guest.vmid)
            elif mode == "suspend":
                paused.add(guest.vmid)
        hazards = [
            self._hazard("will shut down {} at each run", stopped, "disruptive", "shutdown"),
            self._hazard("will pause {} at each run", paused, "disruptive", "pause"),
        ]
        return [hazard for hazard in hazards if hazard.harms]

    async def _default_mode(self, node: str) -> str | None:
        """That of the node's vzdump.conf."""
        if node in self._whole.down_nodes:
            return None
        path = api_path("nodes", node, "vzdump", "defaults")
        defaults = await self._proposal.seen.read(path, VzdumpDefaults, {"storage": self._new.storage})
        return defaults.mode if defaults else None

    def _members(self, job: BackupJob) -> set[int]:
        """Listed IDs count even where the token sees no such guest."""
        if not job.enabled:
            return set()
        selected = {guest.vmid for guest in self._whole.guests if job.selects(guest, self._whole) is not False}
        return selected | (job.listed - self._whole.by_id.keys())

    def _changes(self, *keys: str) -> bool:
        return any(str(self._before.get(key)) != str(self._after.get(key)) for key in keys)

    def _hazard(
        self, effect: str, guests: set[int], risk: Risk = "destructive", action: Action | None = None
    ) -> Hazard:
        """`{}` in `effect` stands for the guests."""
        says = f"The job {self._old.id} {effect.replace('{}', names_of(guests, self._proposal.scoped))}."
        return Hazard(self._number, risk, says, frozenset(guests), action)


def _as_job(options: Json) -> BackupJob:
    try:
        return in_shape(options, BackupJob)
    except msgspec.ValidationError as error:
        raise invalid(f"These are not the options of a backup job: {error}.", "search_api shows them.") from None


def _schedule(options: Json) -> str:
    """Proxmox turns the older `dow` and `starttime` into a schedule."""
    if "starttime" in options:
        return f"{options.get('dow', '')} {options['starttime']}"
    return str(options.get("schedule", ""))
