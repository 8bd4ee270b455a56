"""One cluster as one call sees it: a client that only reads, the caller's scope, and what could not be seen."""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from pve_steward.config.settings import Access, Settings, Target
from pve_steward.errors import StewardError, shorten, some
from pve_steward.pve.access.reads import Rights, read_rights
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.inventory.decisions.scope import Scope, ScopedInventory
from pve_steward.pve.inventory.decisions.selectors import select, split_terms, uses_names
from pve_steward.pve.inventory.ids import id_is_free
from pve_steward.pve.inventory.reads import Guest, Inventory, Resource, read_inventory
from pve_steward.wire.reader import Json, Reader

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

SURVEY_SECONDS = 40
MAX_WARNINGS = 12
MAX_NEWCOMERS = 50
NAMING_SECONDS = 3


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


@dataclasses.dataclass
class Foresight:
    """What the earlier calls of a script will have done."""

    values: dict[str, Json] = dataclasses.field(default_factory=dict)
    """By path, what a guest's status or config will show."""
    gone: set[int] = dataclasses.field(default_factory=set)
    """Guests that are moved or deleted."""
    unsettled: set[int] = dataclasses.field(default_factory=set)
    """Guests whose state or settings change in a way that cannot be told beforehand."""


class Cluster:
    def __init__(self, name: str, settings: Settings, api: Reader, scope: Scope, access: Access) -> None:
        self.name = name
        self.settings = settings
        self.target: Target = settings.targets[name]
        self.api = api
        self.scope = scope
        self.access = access
        self.reserved_ids: set[int] = set()
        """IDs that this call's plans will give to new guests."""
        self.picks: dict[str, Any] = {}
        """What a change tool chose by itself. When its plan is made again, it finds its choices here."""
        self.guests_left: set[int] | None = None
        """In a retry: the guests that the first attempt did not finish. Selectors match no others."""
        self.foresight = Foresight()
        self.selected: set[int] = set()
        """The guests that a change tool was asked about, those that it left alone included."""
        self.chosen_by_name: set[int] = set()
        """Names are samples, so the gate confirms these before it changes such a guest."""
        self.missing_terms: dict[str, StewardError] | None = None
        """Set where one list spans several clusters; see `Inventory`."""
        self._warnings: dict[str, None] = {}
        self._unseen: dict[tuple[str, str], tuple[StewardError, list[str]]] = {}
        self._scoped: ScopedInventory | None = None
        self._whole = _Once[Inventory]()
        self._rights = _Once[Rights]()

    async def scoped(self) -> ScopedInventory:
        if self._scoped is None:
            whole = await self._whole.get(read_inventory, self.api)
            if self._scoped is None:
                self._scoped = ScopedInventory(self.scope, whole)
                self._scoped.visible.missing_terms = self.missing_terms
                self._warn_of_blind_spots(self._scoped)
        return self._scoped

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
                config = await self.api.get(guest.path("config"), Json, timeout=NAMING_SECONDS)
                guest.name = str(config.get("name", config.get("hostname", ""))) or None

        if nameless:
            await asyncio.gather(*map(name, nameless[:MAX_NEWCOMERS]))
            self._scoped = ScopedInventory(self.scope, dataclasses.replace(whole))
            self._scoped.visible.missing_terms = self.missing_terms
        return await self.inventory()

    async def guest(self, reference: str) -> Guest:
        inventory = await self.named_inventory() if uses_names([reference]) else await self.inventory()
        await self._check_not_hidden([reference])
        guest = inventory.guest(reference)
        self.selected.add(guest.vmid)
        if reference.strip() != str(guest.vmid):
            self.chosen_by_name.add(guest.vmid)
        return guest

    async def guests(self, selectors: Sequence[str] | None) -> list[Guest]:
        """All guests where no selector is given; an empty one selects nothing."""
        guests = (await self.inventory()).guests if selectors is None else await self._selected(selectors)
        if self.guests_left is not None:
            guests = [guest for guest in guests if guest.vmid in self.guests_left]
        self.selected.update(guest.vmid for guest in guests)
        return guests

    async def _selected(self, selectors: Sequence[str]) -> list[Guest]:
        inventory = await self.named_inventory() if uses_names(selectors) else await self.inventory()
        if self.guests_left is not None:
            # A term may name a guest that the first attempt deleted.
            inventory = dataclasses.replace(inventory, missing_terms={})
        elif self.missing_terms is None:
            await self._check_not_hidden(selectors)
        guests = select(inventory, selectors)
        if uses_names(selectors):
            self.chosen_by_name.update(guest.vmid for guest in guests)
        return guests

    def warn(self, text: str) -> None:
        self._warnings[text] = None

    def unseen(self, what: str, error: StewardError, subject: str = "") -> None:
        """Notes something that could not be read. Alike failures become one warning."""
        self._unseen.setdefault((what, error.code), (error, []))[1].append(subject)

    @property
    def all_warnings(self) -> list[str]:
        unseen = [
            f"Could not read {what}{' of ' + some(subjects, 5) if any(subjects) else ''}: "
            f"{shorten(error.message).rstrip('.')}. {error.next}"
            for (what, _), (error, subjects) in self._unseen.items()
        ]
        return [*self._warnings, *unseen]

    @property
    def warnings(self) -> list[str]:
        every = self.all_warnings
        more = len(every) - MAX_WARNINGS
        return [*every[:MAX_WARNINGS], f"{more} more warnings; narrow the question."] if more > 0 else every

    async def attempt(self, what: str, read: Awaitable[T], subject: str = "") -> T | None:
        """The answer, or None and a warning."""
        try:
            return await read
        except StewardError as error:
            self.unseen(what, error, subject)
            return None

    async def survey(
        self, what: str, subjects: Iterable[R], read: Callable[[R], Awaitable[T]], seconds: float = SURVEY_SECONDS
    ) -> list[tuple[R, T]]:
        """Reads something of many guests, nodes or storages at once. Those that fail or hang become a warning."""
        down = (await self.scoped()).whole.down_nodes
        deadline = asyncio.get_running_loop().time() + seconds

        async def ask(subject: R) -> list[tuple[R, T]]:
            try:
                if subject.node in down:
                    raise node_offline(subject.node)
                async with asyncio.timeout_at(deadline):
                    return [(subject, await read(subject))]
            except TimeoutError:
                failure = StewardError("timeout", f"no answer in {seconds:g} s", "Check it, or ask about less.")
            except StewardError as error:
                failure = error
            self.unseen(what, failure, getattr(subject, "label", subject.node))
            return []

        return [pair for answer in await asyncio.gather(*map(ask, subjects)) for pair in answer]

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
        if down := sorted(scoped.visible.down_nodes):
            self.warn(f"Offline: {some(down)}. The state of guests and local storage there is unknown.")
        if not whole.guests and not whole.storages and all(node.maxmem is None for node in whole.nodes):
            self.warn(
                f"{self.api.principal} has no rights, so Proxmox hides every guest and storage. "
                f"Grant them to user and token: {grant_lines(self.api.principal, '/', 'PVEAuditor')}"
            )


def node_offline(node: str) -> StewardError:
    return StewardError("node_unreachable", f"Node {node} is offline.", "Bring it back.", "later")
