"""What the change tools have in common when they make a plan."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from pve_steward.errors import StewardError, some
from pve_steward.pve.inventory.decisions.selectors import Selector, names_one_guest, with_names_of_digits_as_ids
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.units import count
from pve_steward.wire.load.deadlines import taking_turn

T = TypeVar("T")


class _Reason(NamedTuple):
    cause: str
    cure: str = ""

    def __str__(self) -> str:
        return f"{self.cause}. {self.cure.rstrip('.')}." if self.cure else f"{self.cause}."


class Skipped:
    """Guests that a plan leaves out, by reason."""

    def __init__(self) -> None:
        self._labels: defaultdict[_Reason, list[str]] = defaultdict(list)
        self._obstacle: StewardError | None = None

    def needless(self, guest: Guest, reason: str) -> None:
        """There is nothing to do for it, as with "already running"."""
        self._labels[_Reason(reason)].append(guest.label)

    def blocked(self, guest: Guest, error: StewardError) -> None:
        """It cannot be done. The message should not name the guest, so that alike ones are told together."""
        self._labels[_Reason(error.message.rstrip("."), error.next)].append(guest.label)
        self._obstacle = self._obstacle or error

    @property
    def warnings(self) -> list[str]:
        return [f"Skipped {some(labels, 10)}: {reason}" for reason, labels in self._labels.items()]

    def nothing_left(self, otherwise: str = "The selector matches no guest.") -> str:
        """The summary of a plan without steps. If an obstacle is the reason, that is an error instead."""
        obstacle = self._obstacle
        sentences = []
        for reason, labels in self._labels.items():
            is_the_errors_cure = obstacle is not None and reason.cure == obstacle.next
            sentences.append(f"{some(labels, 20)}: {_Reason(reason.cause) if is_the_errors_cure else reason}")
        if obstacle:
            raise StewardError(obstacle.code, " ".join(sentences), obstacle.next, obstacle.retry)
        return " ".join(sentences) or otherwise


def names_or_count(guests: Sequence[Guest]) -> str:
    """For a summary: up to three by name, else their number."""
    return ", ".join(guest.label for guest in guests) if len(guests) <= 3 else count(len(guests), "guest")


async def unprotected(
    cluster: Cluster, guests: Sequence[Guest], selectors: Sequence[str], skipped: Skipped
) -> list[Guest]:
    """Leaves out protected guests that a group selector swept up. The gate refuses one asked for by name."""
    scoped = await cluster.scoped()
    kept = []
    named = Selector(term for term in with_names_of_digits_as_ids(scoped.visible, selectors) if names_one_guest(term))
    for guest in guests:
        if scoped.protects(guest) and not named.matches(guest):
            skipped.blocked(
                guest, StewardError("protected", "under `protect`", "Only the server's owner can lift that.", "no")
            )
        else:
            kept.append(guest)
    return kept


async def inspect_each(
    cluster: Cluster, guests: Sequence[Guest], read: Callable[[Guest], Awaitable[T]], skipped: Skipped
) -> list[tuple[Guest, T]]:
    """Reads something of each guest at once. A guest for which `read` raises is skipped, with that reason."""
    scoped, turn = await cluster.scoped(), object()

    async def inspect(guest: Guest) -> list[tuple[Guest, T]]:
        try:
            if guest.node in scoped.whole.down_nodes:
                raise node_offline(guest.node, scoped.visible)
            with taking_turn(turn):
                return [(guest, await read(guest))]
        except StewardError as error:
            skipped.blocked(guest, error)
            return []

    return [pair for found in await asyncio.gather(*map(inspect, guests)) for pair in found]


def locked(guest: Guest, lock: str) -> StewardError:
    command = "qm" if guest.kind == "qemu" else "pct"
    next = f"Wait for its task. If list_jobs shows none running, the lock is stale: `{command} unlock ID` on its node."
    return StewardError("locked", f"locked ({lock})", next, "later")
