"""Holds a tool's answer against raw requests, on a cluster that goes on changing meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pve_steward.errors import some
from pve_steward.selftest.run import Wrong

Facts = dict[str, Any]
"""Values by a name that a person understands, such as "the node of guest 100"."""
ATTEMPTS = 3
# Two pauses outlast both our cache and the ten seconds between Proxmox's samples.
PAUSE_SECONDS = 6
ANYTHING = object()
"""For a fact that the raw answers do not settle."""


class Between(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


def about(value: float) -> Between:
    """For a figure that the tool rounds."""
    slack = 0.06 + value * 0.01
    return Between(value - slack, value + slack)


async def compare(raw: Callable[[], Awaitable[Facts]], tool: Callable[[], Awaitable[Facts]]) -> Facts:
    """Reads raw, asks the tool, and reads raw again. Returns the raw facts.

    A fact is wrong if it stood still and the tool said otherwise, in each of several attempts.
    """
    wrong: dict[str, str] = {}
    for attempt in range(ATTEMPTS):
        if attempt:
            await asyncio.sleep(PAUSE_SECONDS)
        before, told, after = await raw(), await tool(), await raw()
        found = _differences(before, told, after)
        wrong = {name: text for name, text in found.items() if not attempt or name in wrong}
        if not wrong:
            return after
    raise Wrong(some(wrong.values(), 3))


def _differences(before: Facts, told: Facts, after: Facts) -> dict[str, str]:
    differences = {}
    for name in before | told:
        first, said, last = before.get(name), told.get(name), after.get(name)
        has_moved = first != last and not (isinstance(first, Between) and isinstance(last, Between))
        if not (has_moved or _fits(said, first) or _fits(said, last)):
            differences[name] = _difference(name, said, last)
    return differences


def _fits(said: Any, raw: Any) -> bool:
    if isinstance(raw, Between):
        return isinstance(said, int | float) and raw.low <= said <= raw.high
    return raw is ANYTHING or bool(said == raw)


def _difference(name: str, said: Any, raw: Any) -> str:
    return f"{name}: the tool says {'nothing' if said is None else said}, Proxmox {'nothing' if raw is None else raw}"


def expect(what: str, found: Any, wanted: Any) -> None:
    """For the end state of a change, which nobody else touches."""
    if found != wanted:
        raise Wrong(f"the tool said done, but {what} is {found!r} and not {wanted!r}")


def number_of(prefix: str, facts: Facts) -> int:
    return sum(name.startswith(prefix) for name in facts)
