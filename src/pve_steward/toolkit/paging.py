"""Turns listings into pages.

A cursor stands for the rows already served. The next page is whatever matches by then, less those rows, so no row is
skipped or repeated however the cluster, or the order, changes in between.
"""

import secrets
import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import msgspec

from pve_steward.errors import StewardError, did_you_mean, invalid, some
from pve_steward.toolkit.results import PAGE_BYTES, Listing, encoded_size

DEFAULT_LIMIT = 50
MAX_LIMIT = 500
LARGE_PAGE_BYTES = 35_000
CURSOR_BYTES_PER_OWNER = 4 << 20
CURSOR_OVERHEAD_BYTES = 1000
IDLE_OWNER_SECONDS = 24 * 3600


class Position:
    """What a cursor stands for: the call's arguments and the rows served so far.

    Both are packed into bytes, so that its size is known. It copies the earlier position instead of pointing to it, so
    that the earlier one can be freed.
    """

    def __init__(
        self, owner: str, arguments: dict[str, Any], served: list[Hashable], earlier: "Position | None"
    ) -> None:
        self.owner = owner
        self._arguments = msgspec.json.encode(arguments)
        self.served: array[int] = array("q", earlier.served if earlier else [])
        """The hash of each row's key: eight bytes, however long the key is."""
        self.served.extend(map(hash, served))
        self.size = CURSOR_OVERHEAD_BYTES + len(self._arguments) + len(self.served) * self.served.itemsize

    @property
    def arguments(self) -> dict[str, Any]:
        return msgspec.json.decode(self._arguments, type=dict[str, Any])


class _OwnersCursors:
    def __init__(self) -> None:
        self.positions: OrderedDict[str, Position] = OrderedDict()
        self.added_at = time.monotonic()
        self._size = 0

    def add(self, position: Position) -> str:
        cursor = f"c{secrets.randbelow(10**9):09}"
        self.positions[cursor] = position
        self.added_at = time.monotonic()
        self._size += position.size
        while self._size > CURSOR_BYTES_PER_OWNER and len(self.positions) > 1:
            _, oldest = self.positions.popitem(last=False)
            self._size -= oldest.size
        return cursor


class Cursors:
    """An owner is one caller's use of one tool. Its new cursors push out only its own old ones."""

    def __init__(self) -> None:
        self._by_owner: dict[str, _OwnersCursors] = {}

    def add(self, position: Position) -> str:
        if position.owner not in self._by_owner:
            self._forget_idle_owners()
            self._by_owner[position.owner] = _OwnersCursors()
        return self._by_owner[position.owner].add(position)

    def find(self, cursor: object, owner: str) -> Position:
        kept = self._by_owner.get(owner)
        position = kept.positions.get(str(cursor).strip()) if kept else None
        if position is None:
            raise StewardError("bad_cursor", "This cursor is unknown or too old.", "Call again without `cursor`.")
        return position

    def _forget_idle_owners(self) -> None:
        since = time.monotonic() - IDLE_OWNER_SECONDS
        self._by_owner = {owner: kept for owner, kept in self._by_owner.items() if kept.added_at > since}


def combine(listings: Mapping[str, Listing[Any]]) -> tuple[Listing[Any], dict[str, Any]]:
    """Several clusters' listings as one whose rows name their cluster, and their heads added up."""
    head: dict[str, Any] = {}
    for listing in listings.values():
        for name, value in head_of(listing).items():
            if name not in head:
                head[name] = value
            elif type(head[name]) in (int, float) and value:
                head[name] = round(head[name] + value, 3)

    def column(name: str) -> Callable[[Any], Any]:
        def cell(pair: tuple[str, Any]) -> Any:
            cluster, item = pair
            read = listings[cluster].columns.get(name)
            return read(item) if read else None

        return cell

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
        served = set(position.served)
        items = [item for item in items if hash(listing.key(item)) not in served]
    limit = min(options.get("limit") or DEFAULT_LIMIT, MAX_LIMIT) if bounded else options.get("limit")
    room = LARGE_PAGE_BYTES if options.get("limit", 0) > DEFAULT_LIMIT else PAGE_BYTES
    readers = [listing.columns[name] for name in names] if items else []
    rows: list[list[Any]] = []
    for item in items[:limit]:
        row = [read(item) for read in readers]
        if bounded:
            room -= encoded_size(row) + 1
            if room < 0 and rows:  # A page has at least one row, however large.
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
