"""Checks a plan's facts against the cluster."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from pve_steward.errors import StewardError
from pve_steward.gate.plan import Fact
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.loose_types import in_shape
from pve_steward.wire.numbers import whole
from pve_steward.wire.properties import is_on, parse_properties, split_list
from pve_steward.wire.reader import Reader

T = TypeVar("T")
_MISSING = object()


class Observation:
    """One look at the cluster. Each read is made once, however many facts rest on it."""

    def __init__(self, api: Reader) -> None:
        self._api = api
        self._reads: dict[str, asyncio.Future[Any]] = {}
        self._indexes: dict[str, dict[tuple[str, ...], Any]] = {}

    async def unmet(self, facts: Sequence[Fact], sent_at: float = 0) -> list[Fact]:
        verdicts = await asyncio.gather(*(self.holds(fact, sent_at) for fact in facts))
        return [fact for fact, holds in zip(facts, verdicts, strict=True) if not holds]

    async def holds(self, fact: Fact, sent_at: float = 0) -> bool:
        found = await self._subject(fact)
        if fact.absent or found is _MISSING:
            return fact.absent == (found is _MISSING)
        if fact.restarted and not _restarted(whole(_field(found, "uptime")), sent_at):
            return False
        if fact.recent and (whole(_field(found, "starttime")) or 0) < int(sent_at):
            return False
        return all(same(expected, _field(found, name)) for name, expected in fact.has.items())

    async def read(self, path: str, shape: type[T], params: Mapping[str, Any] | None = None) -> T | None:
        """None where Proxmox says that the object does not exist. An answer that does not fit is `bad_answer`."""
        answer = await self._answer(path, dict(params or {}))
        if answer is _MISSING:
            return None
        try:
            return in_shape(answer, shape)
        except msgspec.ValidationError as error:
            raise not_proxmox(f"{path}: {error}") from None

    async def _answer(self, path: str, params: dict[str, Any]) -> Any:
        """As it came, or _MISSING. It is kept in no shape, so that callers who ask for different ones share it."""
        key = f"{path} {params}"
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(self._fetch(path, params))
        return await self._reads[key]

    async def _fetch(self, path: str, params: dict[str, Any]) -> Any:
        try:
            return (await self._api.envelope(path, Any, params)).data
        except StewardError as error:
            if error.code in ("not_found", "guest_not_on_node"):
                return _MISSING
            raise

    async def _subject(self, fact: Fact) -> Any:
        data = await self._answer(fact.path, fact.params)
        if data is _MISSING and fact.row and fact.absent:
            # A guest that moved still has its snapshots, and a storage that was renamed its volumes.
            raise StewardError("not_found", f"{fact.path} does not exist.", "Look at the present state.")
        if data is _MISSING or not fact.row:
            return data
        if not isinstance(data, list):
            raise not_proxmox(f"{fact.path} is not a list")
        key = f"{fact.path} {fact.params} {list(fact.row)}"
        if key not in self._indexes:
            self._indexes[key] = {tuple(str(_field(row, name)) for name in fact.row): row for row in data}
        return self._indexes[key].get(tuple(map(str, fact.row.values())), _MISSING)


def stale(reason: str) -> StewardError:
    return StewardError("plan_stale", f"Not sent: {reason}.", "Look at the present state, and plan it again.")


def same(expected: Any, actual: Any) -> bool:
    """Equality that allows for Proxmox's own spelling of what was written."""
    if isinstance(expected, bool):
        return expected == is_on(actual)
    if isinstance(expected, list):
        return {word.lower() for word in split_list(expected)} == {word.lower() for word in split_list(actual)}
    if expected is None or actual is None:
        return expected in (None, "") and actual in (None, "")
    if isinstance(expected, dict):
        properties = actual if isinstance(actual, dict) else parse_properties(actual)
        return all(same(value, properties.get(key)) for key, value in expected.items())
    try:
        return str(expected).strip() == str(actual).strip() or (
            not isinstance(expected, str) and expected == float(actual)
        )
    except (TypeError, ValueError):
        return False


def _field(value: Any, name: str) -> Any:
    if isinstance(value, dict) and name in value:
        return value[name]
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _restarted(uptime: int | None, sent_at: float) -> bool:
    return uptime is not None and sent_at > 0 and uptime <= time.time() - sent_at + 1
