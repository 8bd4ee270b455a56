"""Writes to what all guests share: firewalls, networks, access, HA placement and storage definitions.

Under `protect`, such a write is refused only if it could reach a protected guest. A caller whom `allow` limits to some
guests, nodes or storages may send none of them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.pve.access.reads import no_guest_is_hidden
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.reach import Asked, Reach
from pve_steward.wire.reader import Reader

T = TypeVar("T")

# In any other value, a line break could add lines of any kind to the file that Proxmox keeps it in.
MAY_HAVE_LINES = frozenset({"comments", "comments6", "data", "keyring", "encryption-key"})


class CannotTell(Exception):
    """The write could reach guests in a way that cannot be attributed."""


@dataclass
class SharedWrite:
    method: str
    values: Mapping[str, Any]
    """Its parameters, with the values in its path under the template's names."""
    scoped: ScopedInventory
    api: Reader
    seen: Observation

    def text(self, name: str) -> str:
        return str(self.values.get(name, ""))

    @cached_property
    def protected(self) -> list[Guest]:
        """Only these guests need to be read, however many the cluster has."""
        return [guest for guest in self.scoped.whole.guests if self.scoped.protects(guest)]

    def everyone(self) -> set[int]:
        return set(self.scoped.whole.by_id)

    async def protected_where(self, is_reached: Callable[[Guest], Awaitable[bool]]) -> set[int]:
        answers = await asyncio.gather(*map(is_reached, self.protected))
        return {guest.vmid for guest, answer in zip(self.protected, answers, strict=True) if answer}

    async def read(self, path: str, shape: type[T], *, if_missing: T | None = None, **params: object) -> T:
        answer = await self.seen.read(path, shape, params)
        if answer is not None:
            return answer
        if if_missing is None:
            raise CannotTell
        return if_missing


FindGuests = Callable[[SharedWrite], Awaitable[set[int]]]
"""Returns at least every protected guest that the write could reach, or raises `CannotTell`."""


def shared(find: FindGuests) -> Callable[[Reach, Asked], Awaitable[None]]:
    """The `reach` of such a write's record."""

    async def add_to(reach: Reach, asked: Asked) -> None:
        scope = asked.scoped.scope
        if scope.protects_guests and not scope.hides_anything:
            values = {**asked.params, **asked.in_path}
            await _attribute(SharedWrite(asked.method, values, asked.scoped, asked.api, asked.seen), find, reach)
        else:
            reach.opaque = True  # This refuses a caller whom `allow` limits, and costs an unlimited one no reads.

    return add_to


async def _attribute(write: SharedWrite, find: FindGuests, reach: Reach) -> None:
    if any("\n" in str(value) for key, value in write.values.items() if key not in MAY_HAVE_LINES):
        reach.opaque = True
        return
    try:
        reach.others |= {vmid for vmid in await find(write) if write.scoped.protects_id(vmid)}
        if find is not nobody and not await no_guest_is_hidden(write.api):
            reach.opaque = True
    except CannotTell:
        reach.opaque = True
    except StewardError as error:
        raise StewardError(
            error.code,
            f"Refused: it cannot be told whether this reaches a guest under `protect`. {error.message}",
            error.next,
            error.retry,
        ) from None


async def nobody(write: SharedWrite) -> set[int]:
    return set()


async def everyone(write: SharedWrite) -> set[int]:
    """Also for one node's firewall or network: guests may move there, and the others need its vote."""
    return write.everyone()
