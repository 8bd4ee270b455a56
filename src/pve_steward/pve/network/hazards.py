"""A guest that goes on a network with the address of a running one, or beside its own original or copy.

Proxmox keeps no index of addresses, so this reads the other guests' configs. In a large cluster it reads them all only
for an address that has not been on the network yet. A guest that has run before is compared with those that started
since, and with those under `protect`.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from pve_steward.errors import StewardError
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.hazards.guest_changes import GuestChange
from pve_steward.pve.guests.reads.task_history import Copying, History, Life
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.network.reads.neighbours import Claim, Neighbours, claims_of
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of

SMALL_CLUSTER = 100
"""Up to this many guests, every start is compared with all of them."""


async def address_conflicts(proposal: Proposal, changes: Sequence[GuestChange]) -> list[Hazard]:
    return await _Network(proposal).follow(changes)


class _Network:
    """The cluster's networks as the steps of one plan change them."""

    def __init__(self, proposal: Proposal) -> None:
        self._scoped, self._whole = proposal.scoped, proposal.scoped.whole
        self._is_small = len(self._whole.guests) <= SMALL_CLUSTER
        self._neighbours = Neighbours(proposal.cluster.api, self._whole)
        self._history = History(proposal.cluster.api, self._whole)
        self._latest: dict[int, GuestChange] = {}
        self._planned: defaultdict[Claim, set[int]] = defaultdict(set)
        """Who has each claim and runs, of the guests that earlier steps changed."""
        self._untried: set[int] = set()
        """Guests that this plan makes, or gives another address."""
        self._copies: defaultdict[int, set[int]] = defaultdict(set)
        """Between a guest and the copies that this plan makes of it, in both directions."""

    async def follow(self, changes: Sequence[GuestChange]) -> list[Hazard]:
        starting = (change.guest for change in changes if change.event == "start")
        await asyncio.gather(*map(self._life_of, starting))  # Read at once, for the loop below.
        hazards = []
        for change in changes:
            claims = claims_of(change.after)
            gained = claims - claims_of(change.before)
            self._note_origin(change, gained)
            if change.event == "edit":
                hazards += await self._judge(change, gained)
            elif change.runs:
                hazards += await self._judge(change, claims)
            self._note_state(change, claims)
        for change in self._latest.values():
            if change.guest.vmid not in self._whole.by_id and not change.runs and change.after.starts_at_boot:
                hazards += await self._judge(change, claims_of(change.after))
        return hazards

    def _note_origin(self, change: GuestChange, gained: set[Claim]) -> None:
        vmid = change.guest.vmid
        if gained or change.event in ("restore", "clone"):
            self._untried.add(vmid)
        if change.original not in (None, vmid):
            self._copies[vmid].add(change.original)
            self._copies[change.original].add(vmid)

    def _note_state(self, change: GuestChange, claims: set[Claim]) -> None:
        vmid = change.guest.vmid
        for claim in claims_of(self._latest[vmid].after) if vmid in self._latest else ():
            self._planned[claim].discard(vmid)
        for claim in claims if change.runs else ():
            self._planned[claim].add(vmid)
        self._latest[vmid] = change

    async def _judge(self, change: GuestChange, claims: set[Claim]) -> list[Hazard]:
        if not claims:
            return []
        guest = change.guest
        addresses = sorted(claim for claim in claims if claim.address)
        networks = sorted(claim for claim in claims if not claim.address)
        life = await self._life_of(guest)
        compared, twins = await asyncio.gather(
            self._compare(guest, life, addresses), self._twins(change, life, networks)
        )
        hazards = []
        is_untried = guest.vmid in self._untried or not life.last_ran
        for claim in addresses:
            if claim.is_ip and is_untried:
                await self._neighbours.read_leases(claim.network)
                hazards += await self._conflict_with_a_node(change, claim)
            if others := await self._running_with(claim, guest):
                effect = f"take the address {claim.address} from {self._names(others)}, cutting both off the network"
                self._check_start_would_notice(change, effect)
                hazards.append(self._conflict(change, others, effect))
        for claim in networks if twins else ():
            if others := await self._running_with(claim, guest, among=twins):
                effect = (
                    f"be on {claim.network} beside {self._names(others)}. One is a copy of the other, so they may "
                    "share an address or identity that is set inside their disks"
                )
                hazards.append(self._conflict(change, others, effect))
        return hazards + self._doubts(change, life, compared | twins)

    async def _life_of(self, guest: Guest) -> Life:
        return await self._history.life_of(guest) if guest.vmid in self._whole.by_id else Life()

    async def _compare(self, guest: Guest, life: Life, addresses: list[Claim]) -> set[int]:
        """Reads the guests that could have one of these addresses, and returns them."""
        if not addresses:
            return set()
        if self._is_small or guest.vmid in self._untried:
            others = self._everyone
        elif life.last_ran:
            others = self._protected | await self._history.started_since(guest.node, life.last_ran)
        elif life.began or any(claim.is_ip for claim in addresses):
            others = self._everyone
        else:
            others = self._protected  # It is a clone, whose MACs are new, or it is older than the task list.
        await self._neighbours.read(others)
        return others

    async def _twins(self, change: GuestChange, life: Life, networks: list[Claim]) -> set[int]:
        """Its original and its copies, unless it has been started since they were made."""
        guest = change.guest
        twins = set(self._copies[guest.vmid])
        if networks and guest.vmid in self._whole.by_id and change.event != "restore":
            is_newly_connected = guest.vmid in self._untried
            since = (None if is_newly_connected else life.last_start) or life.began or 0
            may_be_copy = is_newly_connected or not life.last_ran
            for copying in await self._history.copyings(guest, since, may_be_copy=may_be_copy):
                if copying.copy is None:
                    twins |= await self._guess_twins(change, life, copying)
                elif guest.vmid in (copying.original, copying.copy):
                    twins |= {copying.original, copying.copy}
        await self._neighbours.read(twins)
        return twins - {guest.vmid}

    async def _guess_twins(self, change: GuestChange, life: Life, cloning: Copying) -> set[int]:
        """Where the log gives no ID, the clone is a guest with no earlier history that is built like the original."""
        guest = change.guest
        if cloning.original != guest.vmid:
            suspects = {cloning.original} if life.may_be_cloned_at(cloning.time) else set()
        else:
            started = await self._history.started_since(guest.node, cloning.time)
            known = [self._whole.by_id[vmid] for vmid in started if vmid in self._whole.by_id]
            lives = await asyncio.gather(*map(self._life_of, known))
            suspects = {
                other.vmid
                for other, its_life in zip(known, lives, strict=True)
                if its_life.first_ran and its_life.may_be_cloned_at(cloning.time)
            }
        await self._neighbours.read(suspects)
        configs = self._neighbours.configs
        return {vmid for vmid in suspects if vmid in configs and _build_of(configs[vmid]) == _build_of(change.after)}

    async def _running_with(self, claim: Claim, guest: Guest, among: set[int] | None = None) -> set[int]:
        planned, present = self._planned[claim], self._neighbours.holders[claim]
        if among is not None:
            planned, present = planned & among, present & among
        unchanged = sorted(vmid for vmid in present if vmid not in self._latest and vmid != guest.vmid)
        return (planned - {guest.vmid}) | {vmid for vmid in unchanged if await self._neighbours.is_running(vmid)}

    def _conflict(self, change: GuestChange, others: set[int], effect: str) -> Hazard:
        harmed = frozenset(vmid for vmid in others if vmid in self._whole.by_id)
        if change.runs:
            return Hazard(change.step, "disruptive", f"{change.guest.label} will {effect}.", harmed)
        if change.after.starts_at_boot:
            says = f"Once started, as at its node's next boot, {change.guest.label} will {effect}."
            return Hazard(change.step, "disruptive", says, harmed)
        return Hazard(change.step, "safe", f"Once started, {change.guest.label} will {effect}.")

    async def _conflict_with_a_node(self, change: GuestChange, claim: Claim) -> list[Hazard]:
        node = await self._neighbours.node_with(claim.address)
        if node is None:
            return []
        name = f"the node {node}" if self._scoped.scope.allows_node(node) else "a node"
        says = f"{change.guest.label} will take the address {claim.address} from {name}, which can cut that node off."
        return [Hazard(change.step, "destructive", says, reaches_host=True)]

    def _check_start_would_notice(self, change: GuestChange, effect: str) -> None:
        """An edit leaves no task, so in a large cluster the next start of this guest would pass for an everyday one."""
        if not self._is_small and not change.runs and change.guest.vmid in self._whole.by_id:
            message = f"Refused: once started, {change.guest.label} would {effect}."
            raise StewardError("in_use", message, "Choose another address, or first stop or change the other guest.")

    def _doubts(self, change: GuestChange, life: Life, compared: set[int]) -> list[Hazard]:
        """A node that does not answer holds up no start of a guest that has run as it is."""
        if not (self._neighbours.unread & compared or self._neighbours.unread_nodes or self._history.unread):
            return []
        is_new = change.guest.vmid in self._untried or (life.began and not life.last_ran)
        says = "Not all guests could be read, so a clash of addresses on the network cannot be ruled out."
        return [Hazard(change.step, "disruptive" if is_new and change.runs else "safe", says)]

    def _names(self, vmids: set[int]) -> str:
        made = sorted(vmids - self._whole.by_id.keys())
        existing = names_of(vmids & self._whole.by_id.keys(), self._scoped)
        return ", ".join(filter(None, [existing, *(self._latest[vmid].guest.label for vmid in made)]))

    @cached_property
    def _everyone(self) -> set[int]:
        return set(self._whole.by_id)

    @cached_property
    def _protected(self) -> set[int]:
        return {guest.vmid for guest in self._whole.guests if self._scoped.protects(guest)}


def _build_of(config: GuestConfig) -> object:
    """What a clone keeps of its original, and is seldom changed afterwards."""
    disks = [(disk.key, disk.properties.get("mp")) for disk in config.disks if disk.is_data]
    return disks, [config.get(key) for key in ("ostype", "arch", "unprivileged", "meta", "tags")]
