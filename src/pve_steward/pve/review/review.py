"""Holds a plan against the policy and against the cluster: when it is made, and again before each step."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from pve_steward.errors import StewardError, some
from pve_steward.gate.access import check_access, highest
from pve_steward.gate.facts import Observation, stale
from pve_steward.gate.plan import MAX_STEPS, Judged, Plan, Reviewed, Step
from pve_steward.pve.access.reads import no_guest_is_hidden
from pve_steward.pve.backups.hazards import last_backups
from pve_steward.pve.client.failures import FAILED_HOTPLUG
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.client.secrets import secret_fields
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS, RESIZE
from pve_steward.pve.guests.endpoints.lifecycle import effect_of_creation
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import read_guest_config, read_saved_config
from pve_steward.pve.guests.steps.cleanup import note_if_stopped, wait_for_cleanup
from pve_steward.pve.ha.decisions import Companions
from pve_steward.pve.ha.following import HaHandover, guests_to_wait_for, handover_to_ha, wait_until_idle
from pve_steward.pve.ha.reads import read_ha_rules
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.ids import free_id, id_is_free
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.migration.endpoints import MIGRATIONS
from pve_steward.pve.review.endpoint import Effect, endpoint_of
from pve_steward.pve.review.hazards import find_hazards
from pve_steward.pve.review.policy import Policy, out_of_scope
from pve_steward.pve.review.privileges import lacking_privileges
from pve_steward.pve.review.proposal import Proposal
from pve_steward.pve.review.quorum import quorum_warnings
from pve_steward.pve.review.reach import Reach, reach_of
from pve_steward.pve.review.renumber import renumber, renumber_plan
from pve_steward.pve.review.risk import effect_of
from pve_steward.pve.review.sequence import check_sequence
from pve_steward.pve.review.watching import check_basis, check_unchanged, look_again, seen_guest
from pve_steward.pve.storage.holders import Holders
from pve_steward.wire.paths import node_of

ID_ATTEMPTS = 20


class ClusterReview:
    """One caller's plan on one cluster."""

    def __init__(self, cluster: Cluster, claimed_ids: set[int]) -> None:
        """`claimed_ids` are those that this process is giving to new guests right now."""
        self._claimed_ids = claimed_ids
        self._taken_ids: set[int] = set()
        self._last_step_on: dict[int | None, int] = {}
        self.cluster = cluster
        self.policy = Policy(cluster.access, cluster.target.commands)
        self._holders = Holders(cluster.api)

    async def admit(self, plan: Plan) -> Reviewed:
        """Judges a new plan, and notes what it rests on."""
        if len(plan.steps) > MAX_STEPS:
            raise StewardError("too_large", f"A plan has at most {MAX_STEPS} steps.", "Select fewer guests at a time.")
        seen = Observation(self.cluster.api)
        scoped = await self.cluster.scoped()
        effects, reaches = await self._judge(plan.steps, scoped, seen)
        whole = scoped.whole
        named = sorted({vmid for reach in reaches for vmid in reach.guests} - self.policy.created.keys())
        reading = asyncio.gather(*(self._config(id, whole, seen) for id in named))
        read, no_quorum = await asyncio.gather(reading, quorum_warnings(self.cluster.api, whole))
        configs = dict(zip(named, read, strict=True))
        if renamed := self._with_live_names(whole, configs):
            await self._judge(plan.steps, ScopedInventory(self.cluster.scope, renamed), seen)
        guests = {vmid: seen_guest(whole.by_id[vmid].path("config"), config) for vmid, config in configs.items()}
        check_basis(plan, guests)
        check_sequence(plan.steps, effects, reaches, whole)
        judged = [self._judged(*each, whole) for each in zip(plan.steps, effects, reaches, strict=True)]
        survivors, warnings = await last_backups.find_survivors(plan, whole, seen)
        as_sent = await self._with_free_ids(plan.steps, reaches, scoped, seen)
        hazards = await find_hazards(Proposal(*as_sent, configs, self.cluster, scoped, seen))
        for hazard in hazards:
            self.policy.judge_hazard(hazard, plan.steps[hazard.step], reaches[hazard.step], scoped)
            judged[hazard.step].risk = highest(judged[hazard.step].risk, hazard.risk)
        warnings += dict.fromkeys(hazard.says for hazard in hazards)
        return Reviewed(
            replace(plan, warnings=[*no_quorum, *warnings, *plan.warnings]),
            highest(*(each.risk for each in judged)),
            guests,
            survivors,
            judged,
            self.policy.moves_protected_guest,
        )

    async def _judge(
        self, steps: Iterable[Step], scoped: ScopedInventory, seen: Observation
    ) -> tuple[list[Effect], list[Reach]]:
        effects, reaches = [], []
        companions: Companions | None = None
        for step in steps:
            reach = await reach_of(step, scoped, seen, self.cluster.api)
            await self._holders.add_to(reach, step, scoped.whole, seen)
            effect = self._effect_of(step, reach)
            check_access(self.cluster.access, effect.risk, step.summary)
            if moving := _moving_under_ha(reach, scoped.whole):
                if companions is None:
                    companions = Companions(await read_ha_rules(self.cluster.api))
                reach.others |= companions.moving_with(moving)
            if self.policy.opens_to_commands(reach, scoped):
                effect = effect._replace(risk="destructive")
            if scoped.scope.hides_storages and "archive" in step.params and "storage" not in step.params:
                reach.storages |= await self._storages_in_backup(step)
            self.policy.judge(step, effect, reach, scoped)
            effects.append(effect)
            reaches.append(reach)
        if scoped.scope.is_limited:
            await self._check_gone({vmid for reach in reaches for vmid in reach.others | reach.sources}, scoped.whole)
        limits_guests = scoped.scope.hides_guests or scoped.scope.protects_guests
        if limits_guests and any(reach.sweeps for reach in reaches) and not await no_guest_is_hidden(self.cluster.api):
            raise out_of_scope("it could reach guests that the token cannot see, so the scope cannot be evaluated")
        return effects, reaches

    def _judged(self, step: Step, effect: Effect, reach: Reach, whole: Inventory) -> Judged:
        concerned = reach.guests | ({reach.created.vmid} if reach.created else set())
        # A backup job's other members lose nothing by it, and a stopped guest nothing by a stop.
        for vmid in () if effect.action == "backup" else filter(None, reach.others):
            is_stopped = vmid in whole.by_id and whole.by_id[vmid].status == "stopped"
            if not (reach.sweeps and is_stopped and effect.action in ("stop", "hibernate")):
                concerned.add(vmid)
        guests = {vmid: self.policy.created.get(vmid) or whole.by_id.get(vmid) for vmid in sorted(concerned)}
        labels = {vmid: guest.label if guest else str(vmid) for vmid, guest in guests.items()}
        creates, deletes = reach.created.vmid if reach.created else None, last_backups.deleted_backup(step)
        return Judged(effect.risk, labels, creates, effect.action, deletes, secret_fields(step.path))

    async def lacking_privileges(self, steps: Sequence[Step]) -> list[str]:
        return await lacking_privileges(self.cluster.api, steps)

    async def wait_until_ready(self, number: int, reviewed: Reviewed) -> None:
        whole = (await self.cluster.scoped()).whole
        vmids = guests_to_wait_for(reviewed.plan.steps[number], reviewed.judged[number], whole)
        await wait_until_idle(self.cluster.api, vmids, whole)
        await wait_for_cleanup(self.cluster.api, reviewed.plan.steps[number], reviewed.judged[number])

    async def handover(self, number: int, reviewed: Reviewed) -> HaHandover | None:
        return handover_to_ha(self.cluster.api, reviewed.plan.steps[number], (await self.cluster.scoped()).whole)

    @contextlib.asynccontextmanager
    async def rechecked(self, number: int, reviewed: Reviewed, seen: Observation) -> AsyncIterator[dict[str, Any]]:
        step = reviewed.plan.steps[number]
        new_ids = {int(step.params[step.free_id])} if step.free_id else set()
        if new_ids & self._claimed_ids:
            raise StewardError("id_taken", f"ID {min(new_ids)} is being given to another guest.", "Plan it again.")
        self._claimed_ids |= new_ids
        try:
            digest = await self.recheck(number, reviewed, seen)
            # The plan's digest has been checked. Our own earlier steps may have changed it, so the present one is sent.
            takes_digest = "digest" in step.params and endpoint_of(step).takes_guest_digest
            yield step.params | {"digest": digest} if takes_digest else step.params
        finally:
            self._claimed_ids -= new_ids

    async def mend(self, number: int, reviewed: Reviewed, refusal: StewardError) -> bool:
        """Proxmox reserves no ID, so a refusal for a taken one is answered with another."""
        step = reviewed.plan.steps[number]
        if FAILED_HOTPLUG.search(refusal.message):
            # Proxmox has written the config all the same, and an undo must know the guest as it is now.
            await self.note_done(number, reviewed)
        if refusal.code != "id_taken" or not step.free_id or len(self._taken_ids) >= ID_ATTEMPTS:
            return False
        taken = int(step.params[step.free_id])
        self._taken_ids.add(taken)
        # A worker's review may not have seen the plan's later creations yet.
        planned = {judged.creates for judged in reviewed.judged if judged.creates}
        avoid = self._taken_ids | self._claimed_ids | planned
        renumber_plan(reviewed, taken, await free_id(self.cluster.api, await self.cluster.scoped(), avoid))
        self.policy.created.pop(taken, None)
        self._last_step_on.clear()
        return True

    async def note_done(self, number: int, reviewed: Reviewed) -> None:
        if not self._last_step_on:
            self._last_step_on = {guest_id_of(step): place for place, step in enumerate(reviewed.plan.steps)}
        note_if_stopped(self.cluster.api, reviewed.plan.steps[number], reviewed.judged[number])
        await look_again(number, reviewed, self._last_step_on, self.cluster.api)

    async def recheck(self, number: int, reviewed: Reviewed, seen: Observation) -> str | None:
        """Raises unless all that the step rests on still holds. Returns the digest of the guest in its path."""
        step, scoped = reviewed.plan.steps[number], await self.cluster.scoped()
        if self.cluster.scope.is_limited:
            scoped = await self.cluster.scoped_anew(reviewed.judged[number].guests)
        [effect], [reach] = await self._judge([step], scoped, seen)
        shown, now = reviewed.judged[number].guests, self._judged(step, effect, reach, scoped.whole).guests
        if others := [label for vmid, label in now.items() if vmid not in shown]:
            raise stale(f"it would now also reach {some(others, 20)}")
        vmids = sorted(reach.guests)
        checks = [check_unchanged(vmid, step, reviewed, seen) for vmid in vmids]
        unmet, digests = await asyncio.gather(seen.unmet(step.guards), asyncio.gather(*checks))
        if unmet:
            raise stale(f"it is no longer so that {unmet[0].says}")
        if (deletion := last_backups.deletion_in(step)) and (
            change := await last_backups.what_changed(deletion, reviewed.survivors.get(deletion.group, []), seen)
        ):
            raise stale(change)
        digest_by_guest = dict(zip(vmids, digests, strict=True))
        return digest_by_guest.get(guest_id_of(step) or 0)

    async def _with_free_ids(
        self, steps: list[Step], reaches: list[Reach], scoped: ScopedInventory, seen: Observation
    ) -> tuple[list[Step], list[Reach]]:
        """Where a new guest's ID has been taken meanwhile, the hazards must not mistake the one for the other."""
        taken, given = sorted(self.policy.created.keys() & scoped.whole.by_id.keys()), set(self.policy.created)
        for old in taken:
            given.add(new := await free_id(self.cluster.api, scoped, given))
            steps = [renumber(step, old, new) for step in steps]
        if taken:
            _, reaches = await ClusterReview(self.cluster, self._claimed_ids)._judge(steps, scoped, seen)
        return steps, reaches

    async def _storages_in_backup(self, step: Step) -> set[str]:
        """Without `storage`, a VM's disks go back to where the backup says they were."""
        config = await read_saved_config(self.cluster.api, node_of(step.path) or "", str(step.params["archive"]))
        return {disk.storage for disk in config.disks if disk.storage and (disk.is_cloud_init or not disk.is_cdrom)}

    def _effect_of(self, step: Step, reach: Reach) -> Effect:
        """Setting up a guest that this very plan creates is part of its creation, keys and passwords included."""
        effect = effect_of(step.method, step.path, step.params, reach.owners)
        if guest_id_of(step) not in self.policy.created:
            return effect
        endpoint = endpoint_of(step)
        if endpoint in CONFIG_EDITS:
            settings = {key: value for key, value in step.params.items() if key != "digest" and value is not None}
            is_setup = effect_of_creation(settings).risk == "safe"
        else:
            is_setup = endpoint in (RESIZE, *MIGRATIONS) and effect.risk == "disruptive"
        return Effect("safe", "create") if is_setup else effect

    async def _config(self, vmid: int, whole: Inventory, seen: Observation) -> GuestConfig:
        guest = whole.by_id[vmid]
        if guest.node in whole.down_nodes:
            raise node_offline(guest.node)
        return await read_guest_config(guest.path("config"), seen)

    def _with_live_names(self, whole: Inventory, configs: dict[int, GuestConfig]) -> Inventory | None:
        """The inventory with the configs' names and template flags, if any differs: a reused ID shows the old ones."""
        renamed = {}
        for vmid, config in configs.items():
            guest = whole.by_id[vmid]
            name = config.name or guest.default_name
            if guest.name and name != guest.name and vmid in self.cluster.drafting.chosen_by_name:
                raise stale(f"guest {vmid} is now named {name}, not {guest.name}")
            if name != guest.name or config.is_template != guest.is_template:
                renamed[vmid] = replace(guest, name=name, template=int(config.is_template))
        return whole.with_guests(renamed) if renamed else None

    async def _check_gone(self, reached: set[int | None], whole: Inventory) -> None:
        """An owner that the inventory lacks may only be hidden from the token, and then no selector can judge it."""
        unseen = [vmid for vmid in reached if vmid and vmid not in whole.by_id and vmid not in self.policy.created]
        free = await asyncio.gather(*(id_is_free(self.cluster.api, vmid) for vmid in unseen))
        if not all(free):
            raise out_of_scope("it reaches a guest that the token cannot see, so the scope cannot be evaluated")


def _moving_under_ha(reach: Reach, whole: Inventory) -> set[int]:
    moving = reach.guests | reach.others if "node" in reach.changes else set()
    return {vmid for vmid in moving if vmid in whole.by_id and whole.by_id[vmid].is_ha}
