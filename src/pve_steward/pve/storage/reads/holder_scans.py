"""Reads all guests' configs for the gate: as often as a job can afford, and never for each step of a large one."""

import asyncio
import time
from weakref import WeakKeyDictionary

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.pve.inventory.reads import Guest, Inventory, read_inventory
from pve_steward.pve.storage.reads.holdings import Holdings, read_all_configs, read_all_configs_once, read_definitions
from pve_steward.wire.reader import Reader

SCAN_LASTS_SECONDS = 60
GUESTS_PER_STEP = 25
"""What a step may cost on average. A scan of 2,000 guests serves 80 steps, and one of 40 guests only one."""


class Scan:
    """The configs of the guests on the nodes that were asked for so far."""

    def __init__(self, api: Reader, holdings: Holdings, *, is_first: bool) -> None:
        self.holdings = holdings
        self.nodes_unread: set[str] = set()
        self.served = 0
        self._api = api
        self._is_first = is_first
        self._lock = asyncio.Lock()
        self._nodes_asked: set[str] = set()
        self._guests = 0
        self._ended = time.monotonic()

    @property
    def is_spent(self) -> bool:
        is_old = time.monotonic() - self._ended > SCAN_LASTS_SECONDS
        return is_old or self.served >= max(1, self._guests // GUESTS_PER_STEP)

    async def cover(self, nodes: set[str], inventory: Inventory) -> None:
        async with self._lock:
            if new := nodes - self._nodes_asked:
                guests = [guest for guest in inventory.guests if guest.node in new]
                self._guests += len(guests)
                if missed := await self._read(guests, inventory):
                    # The job itself, or someone else, may have moved or deleted them since the inventory was read.
                    present = await read_inventory(self._api)
                    left = [present.by_id[guest.vmid] for guest in missed if guest.vmid in present.by_id]
                    self.nodes_unread.update(guest.node for guest in await self._read(left, present))
                self._nodes_asked |= new
                self._ended = time.monotonic()

    async def _read(self, guests: list[Guest], inventory: Inventory) -> list[Guest]:
        """Returns those that could not be read."""

        async def read(guest: Guest) -> bool:
            if guest.node in inventory.down_nodes:
                return False
            try:
                if self._is_first:  # The tool that made the plan may just have read it.
                    self.holdings.add(await read_all_configs_once(self._api, guest, inventory))
                else:
                    self.holdings.add(await read_all_configs(self._api, guest))
            except StewardError:
                return False
            return True

        were_read = await asyncio.gather(*map(read, guests))
        return [guest for guest, was_read in zip(guests, were_read, strict=True) if not was_read]


class Scans:
    """A whole plan is judged on one observation, and each step is checked again on a new one."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._lock = asyncio.Lock()
        self._latest: Scan | None = None
        self._given: WeakKeyDictionary[Observation, Scan] = WeakKeyDictionary()

    async def for_observation(self, seen: Observation, inventory: Inventory) -> Scan:
        async with self._lock:
            if seen not in self._given:
                if self._latest is None or self._latest.is_spent:
                    holdings = Holdings(inventory, await read_definitions(self._api))
                    self._latest = Scan(self._api, holdings, is_first=self._latest is None)
                self._latest.served += 1
                self._given[seen] = self._latest
            return self._given[seen]
