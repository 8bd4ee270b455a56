"""Follows guests through a plan: the config and power state that each step finds, and those that it leaves."""

import asyncio
from collections.abc import Iterable
from typing import Literal, NamedTuple

from pve_steward.gate.plan import Step
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.decisions.settings import is_restore, starts_when_made
from pve_steward.pve.guests.endpoints.config import CONFIG_EDITS
from pve_steward.pve.guests.endpoints.lifecycle import CLONE, CREATIONS
from pve_steward.pve.guests.endpoints.power import START, START_ALL
from pve_steward.pve.guests.guest_config import EMPTY_CONFIG, GuestConfig, checked_config
from pve_steward.pve.guests.reads.guest import read_guest_config, read_saved_config
from pve_steward.pve.inventory.ids import owner_of
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.nodes.endpoints.power import POWER_NODE
from pve_steward.pve.review.endpoint import endpoint_of, path_values
from pve_steward.pve.review.proposal import Proposal
from pve_steward.pve.review.reach import Reach
from pve_steward.pve.review.risk import effect_of
from pve_steward.pve.snapshots.endpoints import ROLLBACK
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import is_on, is_set, split_list
from pve_steward.wire.reader import Json

Event = Literal["create", "restore", "clone", "edit", "rollback", "start", "stop"]

NOT_SETTINGS = ("digest", "delete", "revert", "force")


class GuestChange(NamedTuple):
    step: int
    event: Event
    guest: Guest
    before: GuestConfig
    """The config that the step starts from: for a restore or clone, the one that it copies."""
    after: GuestConfig
    runs: bool
    """Whether the guest runs afterwards."""
    original: int | None = None
    """The guest that a restore or clone is a copy of."""


async def follow_guests(proposal: Proposal) -> list[GuestChange]:
    """In the order of the steps."""
    return await _Follower(proposal).follow()


class _Follower:
    def __init__(self, proposal: Proposal) -> None:
        self._proposal = proposal
        self._latest: dict[int, GuestChange] = {}

    async def follow(self) -> list[GuestChange]:
        changes = []
        for number, (step, reach) in enumerate(zip(self._proposal.steps, self._proposal.reaches, strict=True)):
            for change in await self._changes_by(number, step, reach):
                self._latest[change.guest.vmid] = change
                changes.append(change)
        return changes

    async def _changes_by(self, number: int, step: Step, reach: Reach) -> list[GuestChange]:
        endpoint, vmid = endpoint_of(step), guest_id_of(step)
        if endpoint in CREATIONS:
            return [await self._creation(number, step, reach.created or self._guest(min(reach.guests)))]
        if vmid and reach.created and endpoint is CLONE:
            return [await self._clone(number, step, self._guest(vmid), reach.created)]
        if vmid and endpoint in CONFIG_EDITS:
            return [await self._edit(number, step, self._guest(vmid))]
        if vmid and endpoint is ROLLBACK:
            snapshot = path_values(step.method, step.path)["snapname"]
            return [await self._rollback(number, step, self._guest(vmid), snapshot)]
        if endpoint is POWER_NODE and step.params.get("command") == "reboot":
            on_node = (guest.vmid for guest in self._proposal.scoped.whole.guests if guest.node == node_of(step.path))
            return await self._starts(number, step, on_node, only_onboot=True)
        action = effect_of(step.method, step.path, step.params).action
        if action in ("start", "resume"):
            only_onboot = endpoint is START_ALL and not is_set(step.params.get("force"))
            return await self._starts(number, step, filter(None, reach.guests | reach.others), only_onboot=only_onboot)
        if action in ("shutdown", "stop", "hibernate") and vmid:
            guest = self._guest(vmid)
            config = await self._config(guest)
            return [GuestChange(number, "stop", guest, config, config, runs=False)]
        return []

    async def _creation(self, number: int, step: Step, guest: Guest) -> GuestChange:
        given, starts = _settings(step), starts_when_made(step.params)
        if not is_restore(step.params):
            return GuestChange(number, "create", guest, EMPTY_CONFIG, GuestConfig(given), starts)
        backup = str(given.get("archive", given.get("ostemplate")))
        # A path on the host is not read: its request is already as risky as any.
        api, node = self._proposal.cluster.api, node_of(step.path) or ""
        saved = await read_saved_config(api, node, backup) if storage_of(backup) else EMPTY_CONFIG
        if not is_on(given.get("unique")):
            after = saved.with_values(given)
        elif guest.kind == "lxc":
            # Proxmox then ignores a NIC in the request.
            after = saved.with_values(given).with_values(saved.with_new_macs().nics)
        else:
            after = saved.with_new_macs().with_values(given)
        return GuestChange(number, "restore", guest, saved, after, starts, owner_of(backup))

    async def _clone(self, number: int, step: Step, source: Guest, clone: Guest) -> GuestChange:
        copied = await self._config(source, step.params.get("snapname"))
        after = copied.without({"template"}).with_new_macs()
        return GuestChange(number, "clone", clone, copied, after, runs=False, original=source.vmid)

    async def _edit(self, number: int, step: Step, guest: Guest) -> GuestChange:
        before, removed = await self._config(guest), split_list(step.params.get("delete"))
        after = before.without(removed).with_values(_settings(step))
        return GuestChange(number, "edit", guest, before, after, self._runs(guest))

    async def _rollback(self, number: int, step: Step, guest: Guest, snapshot: str) -> GuestChange:
        before, after = await self._config(guest), await self._config(guest, snapshot)
        starts = is_set(step.params.get("start")) or after.vmstate is not None
        return GuestChange(number, "rollback", guest, before, after, starts)

    async def _starts(self, number: int, step: Step, vmids: Iterable[int], *, only_onboot: bool) -> list[GuestChange]:
        whole = self._proposal.scoped.whole
        reached = sorted(vmid for vmid in vmids if vmid in whole.by_id or vmid in self._latest)
        # The inventory may still show a guest as running that was stopped seconds ago.
        is_outright = endpoint_of(step) is START
        guests = [
            guest
            for guest in map(self._guest, reached)
            if guest.node not in whole.down_nodes and not guest.is_template and (is_outright or not self._runs(guest))
        ]
        configs = await asyncio.gather(*map(self._config, guests))
        return [
            GuestChange(number, "start", guest, config, config, runs=True)
            for guest, config in zip(guests, configs, strict=True)
            if config.starts_at_boot or not only_onboot
        ]

    def _guest(self, vmid: int) -> Guest:
        return self._latest[vmid].guest if vmid in self._latest else self._proposal.scoped.whole.by_id[vmid]

    def _runs(self, guest: Guest) -> bool:
        return self._latest[guest.vmid].runs if guest.vmid in self._latest else guest.status != "stopped"

    async def _config(self, guest: Guest, snapshot: str | None = None) -> GuestConfig:
        """A snapshot that is not there yet will be taken by an earlier step, of the config as it is."""
        path, seen = guest.path("config"), self._proposal.seen
        if snapshot:
            answer = await seen.read(path, Json, {"snapshot": snapshot})
            if answer is not None:
                return checked_config(answer, path)
        if guest.vmid in self._latest:
            return self._latest[guest.vmid].after
        return await read_guest_config(path, seen)


def _settings(step: Step) -> Json:
    return {key: value for key, value in step.params.items() if value is not None and key not in NOT_SETTINGS}
