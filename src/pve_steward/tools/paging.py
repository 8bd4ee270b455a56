"""Turns listings into pages.

A cursor stands for the rows already served. The next page is whatever matches by then, less those rows, so no row is
skipped or repeated however the cluster, or the order, changes in between.
"""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from pve_steward.errors import StewardError, did_you_mean, invalid, some
from pve_steward.tools.results import PAGE_BYTES, Listing, encoded_size

DEFAULT_LIMIT = 50
MAX_LIMIT = 500
KEPT_CURSORS = 2000
LARGE_PAGE_BYTES = 35_000


@dataclass
class Position:
    owner: str
    arguments: dict[str, Any]
    served: list[Hashable]
    earlier: "Position | None"

    def all_served(self) -> Iterator[Hashable]:
        position: Position | None = self
        while position:
            yield from position.served
            position = position.earlier


class Cursors:
    def __init__(self) -> None:
        self._positions: OrderedDict[str, Position] = OrderedDict()

    def add(self, position: Position) -> str:
        cursor = f"c{secrets.randbelow(10**9):09}"
        self._positions[cursor] = position
        if len(self._positions) > KEPT_CURSORS:
            self._positions.popitem(last=False)
        return cursor

    def find(self, cursor: object, owner: str) -> Position:
        position = self._positions.get(str(cursor).strip())
        if position is None or position.owner != owner:
            raise StewardError("bad_cursor", "This cursor is unknown or too old.", "Call again without `cursor`.")
        return position


def combine(listings: Mapping[str, Listing[Any]]) -> tuple[Listing[Any], dict[str, Any]]:
    """Several clusters' listings as one whose rows name their cluster, and their heads added up."""
    head: dict[str, Any] = {}
    for listing in listings.values():
        for name, value in head_of(listing).items():
            head[name] = (
                round(head[name] + value, 3)
                if type(head.get(name)) in (int, float) and value
                else head.get(name, value)
            )

    def column(name: str) -> Callable[[Any], Any]:
        return lambda pair: read(pair[1]) if (read := listings[pair[0]].columns.get(name)) else None

    names = {name: None for listing in listings.values() for name in listing.columns}
    shown = {name: None for listing in listings.values() for name in listing.shown or listing.columns}
    combined = Listing(
        [(cluster, item) for cluster, listing in listings.items() for item in listing.items],
        {"cluster": lambda pair: pair[0], **{name: column(name) for name in names}},
        lambda pair: (pair[0], listings[pair[0]].key(pair[1])),
        ["cluster", *shown],
    )
    return combined, head


def head_of(listing: Listing[Any]) -> dict[str, Any]:
    head: dict[str, Any] = msgspec.to_builtins(listing.head) if listing.head else {}
    return head


def page(
    listing: Listing[Any], options: Mapping[str, Any], position: Position | None, *, bounded: bool
) -> tuple[dict[str, Any], list[Hashable]]:
    """The page, and the keys of its rows if more remain. Unless `bounded`, only an explicit `limit` cuts it."""
    names = _chosen_columns(listing, options.get("fields"))
    items = _sorted(listing, options["sort"]) if options.get("sort") else listing.items
    if position:
        served = set(position.all_served())
        items = [item for item in items if listing.key(item) not in served]
    limit = min(options.get("limit") or DEFAULT_LIMIT, MAX_LIMIT) if bounded else options.get("limit")
    room = LARGE_PAGE_BYTES if options.get("limit", 0) > DEFAULT_LIMIT else PAGE_BYTES
    readers = [listing.columns[name] for name in names] if items else []
    rows: list[list[Any]] = []
    for item in items[:limit]:
        row = [read(item) for read in readers]
        if bounded and (room := room - encoded_size(row) - 1) < 0 and rows:
            break
        rows.append(row)
    keys = [listing.key(item) for item in items[: len(rows)]] if bounded and len(rows) < len(items) else []
    return {"columns": names, "rows": rows, "total": len(listing.items)}, keys


def _chosen_columns(listing: Listing[Any], fields: list[str] | None) -> list[str]:
    if not fields:
        return list(listing.shown or listing.columns)
    names = list(dict.fromkeys(["cluster", *fields] if list(listing.shown[:1]) == ["cluster"] else fields))
    for name in names:
        _check_column(listing, name)
    return names


def _check_column(listing: Listing[Any], name: str) -> None:
    if name not in listing.columns and (listing.items or listing.columns):
        hint = did_you_mean(name, listing.columns)
        raise invalid(f"This list has no column '{name[:80]}'.{hint}", f"Use {some(listing.columns, 60)}.")


def _sorted(listing: Listing[Any], sort: str) -> list[Any]:
    """Unknown values come last in either direction."""
    name = sort.strip().removeprefix("-")
    _check_column(listing, name)
    pairs = [(listing.columns[name](item), item) for item in listing.items]
    known = [pair for pair in pairs if pair[0] is not None]
    as_numbers = all(isinstance(value, int | float) for value, _ in known)
    known.sort(key=lambda pair: pair[0] if as_numbers else str(pair[0]).lower(), reverse=sort.strip().startswith("-"))
    return [item for _, item in known] + [item for value, item in pairs if value is None]
