"""Turns listings into pages.

A cursor stands for the rows already served. The next page is whatever matches by then, less those rows, so no row is
skipped or repeated however the cluster, or the order, changes in between.
"""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import msgspec

from pve_steward.errors import StewardError, did_you_mean, invalid, some
from pve_steward.store.cursors import Cursors
from pve_steward.toolkit.results import PAGE_BYTES, Listing, encoded_size

DEFAULT_LIMIT = 50
MAX_LIMIT = 500
LARGE_PAGE_BYTES = 35_000
DIGEST_BYTES = 8


class Position(NamedTuple):
    """What a cursor stands for."""

    arguments: dict[str, Any]
    served: bytes
    """A digest of each row's key: eight bytes, however long the key is."""


def find_position(cursors: Cursors, cursor: object, owner: str) -> Position:
    text = str(cursor).strip()
    found = cursors.find(text, owner) if text.isascii() else None
    if found is None:
        raise StewardError("bad_cursor", "This cursor is unknown or too old.", "Call again without `cursor`.")
    arguments, served = found
    return Position(msgspec.json.decode(arguments, type=dict[str, Any]), served)


def next_cursor(
    cursors: Cursors, owner: str, arguments: dict[str, Any], keys: list[Hashable], earlier: Position | None
) -> str:
    served = b"".join([earlier.served if earlier else b"", *map(_digest, keys)])
    return cursors.add(owner, msgspec.json.encode(arguments), served)


def _digest(key: Hashable) -> bytes:
    """Unlike `hash`, it is the same in every process."""
    return hashlib.blake2b(ascii(key).encode(), digest_size=DIGEST_BYTES).digest()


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
        served = {position.served[at : at + DIGEST_BYTES] for at in range(0, len(position.served), DIGEST_BYTES)}
        items = [item for item in items if _digest(listing.key(item)) not in served]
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
