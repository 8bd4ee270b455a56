"""One cluster as one call sees it: its inventory within the caller's scope, read once."""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from typing import Generic, TypeVar

from pve_steward.config.settings import Access, Settings
from pve_steward.errors import StewardError, some
from pve_steward.gate.kinds import View
from pve_steward.pve.access.reads import Rights, read_rights, read_rights_on
from pve_steward.pve.access.sight import GUESTS, Sight
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.inventory.decisions.scope import Scope, ScopedInventory
from pve_steward.pve.inventory.decisions.selectors import select, split_terms, uses_names
from pve_steward.pve.inventory.drafting import Drafting
from pve_steward.pve.inventory.ids import id_is_free
from pve_steward.pve.inventory.own_changes import OwnChanges
from pve_steward.pve.inventory.reads import Guest, Inventory, Resource, read_inventory
from pve_steward.wire.load.deadlines import Deadline
from pve_steward.wire.reader import Json, Reader

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

SURVEY_SECONDS = 40
MAX_NEWCOMERS = 50
NAMING_SECONDS = 3
CUT_OFF_CURE = "Check the cluster network and the other nodes. List their addresses in `url` to fail over."


class _Once(Generic[T]):
    """Read and decoded once for each call, however many parts of it ask at the same time."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._outcome: T | StewardError | None = None

    async def get(self, read: Callable[[Reader], Awaitable[T]], api: Reader) -> T:
        async with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = await read(api)
                except StewardError as error:
                    self._outcome = error
        if isinstance(self._outcome, StewardError):
            raise self._outcome
        return self._outcome


class Cluster(View):
    def __init__(
        self, name: str, settings: Settings, api: Reader, scope: Scope, access: Access, own_changes: OwnChanges
    ) -> None:
        super().__init__(name, settings, api, access)
        self.scope = scope
        self.drafting = Drafting()
        self.own_changes = own_changes
        self._scoped: ScopedInventory | None = None
        self._whole = _Once[Inventory]()
        self._rights = _Once[Rights]()

    async def look_around(self) -> None:
        await self.scoped()

    async def scoped(self) -> ScopedInventory:
        if self._scoped is None:
            whole = await self._whole.get(self._read_whole, self.api)
            if self._scoped is None:
                self._scoped = ScopedInventory(self.scope, whole)
                self._scoped.visible.missing_terms = self.missing_terms
                self._warn_of_blind_spots(self._scoped)
        return self._scoped

    async def scoped_anew(self, vmids: Container[int]) -> ScopedInventory:
        """Read again, for a step on these guests. The others may not show our latest changes."""
        return ScopedInventory(self.scope, await self._read_whole(self.api, vmids))

    async def _read_whole(self, api: Reader, among: Container[int] | None = None) -> Inventory:
        return await self.own_changes.laid_over(await read_inventory(api), api, among)

    async def rights(self) -> Rights:
        return await self._rights.get(read_rights, self.api)

    async def inventory(self) -> Inventory:
        """What the caller may see."""
        return (await self.scoped()).visible

    async def named_inventory(self) -> Inventory:
        """A new guest is listed without its name for ten seconds, so that is taken from its config."""
        whole = (await self.scoped()).whole
        reporting = {node.node for node in whole.nodes if node.status == "online"}
        nameless = [guest for guest in whole.guests if guest.name is None and guest.node in reporting]

        async def name(guest: Guest) -> None:
            with contextlib.suppress(StewardError):
                config = GuestConfig(await self.api.get(guest.path("config"), Json, timeout=NAMING_SECONDS))
                guest.name = config.name or guest.default_name

        if nameless:
            await asyncio.gather(*map(name, nameless[:MAX_NEWCOMERS]))
            self._scoped = ScopedInventory(self.scope, dataclasses.replace(whole))
            self._scoped.visible.missing_terms = self.missing_terms
        return await self.inventory()

    async def guest(self, reference: str) -> Guest:
        by_name = uses_names([reference], await self.inventory())
        inventory = await self.named_inventory() if by_name else await self.inventory()
        await self._check_not_hidden([reference])
        guest = inventory.guest(reference)
        self.drafting.selected.add(guest.vmid)
        if by_name:
            self.drafting.chosen_by_name.add(guest.vmid)
        return guest

    async def guests(self, selectors: Sequence[str] | None) -> list[Guest]:
        """All guests where no selector is given; an empty one selects nothing."""
        if selectors is None:
            inventory, _ = await asyncio.gather(self.inventory(), self.warn_if_hidden(GUESTS))
            guests = inventory.guests
        else:
            guests = await self._selected(selectors)
            if selectors and not guests:
                await self.warn_if_hidden(GUESTS)
        if self.drafting.guests_left is not None:
            guests = [guest for guest in guests if guest.vmid in self.drafting.guests_left]
        self.drafting.selected.update(guest.vmid for guest in guests)
        return guests

    async def _selected(self, selectors: Sequence[str]) -> list[Guest]:
        by_name = uses_names(selectors, await self.inventory())
        inventory = await self.named_inventory() if by_name else await self.inventory()
        if self.drafting.guests_left is not None:
            # A term may name a guest that the first attempt deleted.
            inventory = dataclasses.replace(inventory, missing_terms={})
        elif self.missing_terms is None:
            await self._check_not_hidden(selectors)
        guests = select(inventory, selectors)
        if by_name:
            self.drafting.chosen_by_name.update(guest.vmid for guest in guests)
        return guests

    async def survey(
        self, what: str, subjects: Iterable[R], read: Callable[[R], Awaitable[T]], seconds: float = SURVEY_SECONDS
    ) -> list[tuple[R, T]]:
        """Reads something of many guests, nodes or storages at once. Those that fail or hang become a warning."""
        scoped, deadline = await self.scoped(), Deadline(seconds)

        async def ask(subject: R) -> list[tuple[R, T]]:
            try:
                if subject.node in scoped.whole.down_nodes:
                    raise node_offline(subject.node, scoped.visible)
                async with deadline.applied():
                    return [(subject, await read(subject))]
            except StewardError as error:
                self.warnings.unseen(what, error, getattr(subject, "label", subject.node))
                return []

        return [pair for answer in await asyncio.gather(*map(ask, subjects)) for pair in answer]

    async def warn_if_hidden(self, sight: Sight) -> None:
        """For an answer that would pass for the list of all of them."""
        rights = await self.warnings.attempt("the token's rights", read_rights_on(self.api, sight.root))
        if rights and not rights.has_everywhere(sight.root, sight.privilege):
            if _shows_nothing((await self.scoped()).whole):
                return  # That has a warning of its own.
            cure = grant_lines(self.api.principal, sight.root, sight.privilege)
            self.warnings.add(f"Proxmox hides {sight.of} where this token lacks {sight.privilege}. To see all: {cure}")

    async def _check_not_hidden(self, selectors: Sequence[str]) -> None:
        """Tells a guest that Proxmox hides from one that does not exist. What the scope hides is never told."""
        known = (await self.scoped()).whole.by_id
        ids = (int(term) for term in split_terms(selectors) if re.fullmatch("[1-9][0-9]{2,8}", term))
        vmid = next((vmid for vmid in ids if vmid not in known), None)
        if vmid and not self.scope.hides_guests and not await id_is_free(self.api, vmid):
            cure = grant_lines(self.api.principal, f"/vms/{vmid}", "PVEAuditor")
            raise StewardError("not_found", f"Guest {vmid} exists, but Proxmox hides it from this token.", cure)

    def _warn_of_blind_spots(self, scoped: ScopedInventory) -> None:
        whole = scoped.whole
        if cut_off := scoped.visible.cut_off:
            self.warnings.add(f"{cut_off}. {CUT_OFF_CURE}")
        elif down := sorted(scoped.visible.down_nodes):
            self.warnings.add(f"Offline: {some(down)}. The state of guests and local storage there is unknown.")
        if nameless := sorted(scoped.visible.nameless_nodes):
            self.warnings.add(f"Guests on {some(nameless)} have no known name, so no name or glob selects them.")
        if lagging := sorted(whole.lagging & scoped.visible.by_id.keys()):
            self.warnings.add(f"The name and state of {some(lagging)} may not show the last change yet. Ask again.")
        if _shows_nothing(whole):
            self.warnings.add(
                f"{self.api.principal} has no rights, so Proxmox hides every guest and storage. "
                f"Grant them to user and token: {grant_lines(self.api.principal, '/', 'PVEAuditor')}"
            )


def _shows_nothing(whole: Inventory) -> bool:
    return not whole.guests and not whole.storages and all(node.maxmem is None for node in whole.nodes)


class NodeOffline(StewardError):
    """The inventory lists the node as offline, so it was not asked."""


def node_offline(node: str, inventory: Inventory | None = None) -> NodeOffline:
    if inventory and inventory.cut_off:
        return NodeOffline("node_unreachable", f"{inventory.cut_off}.", CUT_OFF_CURE, "later")
    doubt = "" if inventory else ", or cut off from the node that we talk to"
    return NodeOffline("node_unreachable", f"Node {node} is offline{doubt}.", "Bring it back.", "later")
