"""The shapes that read tools return, and their size limit."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from pve_steward.errors import shorten

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], Any]]
"""Column names, which carry their units, and how each is read from an item."""

PAGE_BYTES = 10_000
MAX_CHARACTERS = 40_000


class Result(Struct, omit_defaults=True, kw_only=True):
    """Base of a result that is one object. Fields at their default are left out; `warnings` is added for you."""


class Table(Struct):
    """A small list inside a result."""

    columns: list[str]
    rows: list[list[Any]]


def table(items: Iterable[T], columns: Columns[T]) -> Table:
    return Table(list(columns), [[read(item) for read in columns.values()] for item in items])


@dataclass
class Listing(Generic[T]):
    """Everything that matched, in its default order. Only the rows of the page asked for are ever formatted."""

    items: Sequence[T]
    columns: Columns[T]
    key: Callable[[T], Hashable]
    """What tells one item from another while the cluster changes."""
    shown: Sequence[str] = ()
    """The default columns; all if empty."""
    head: Struct | None = None
    """Fields beside the rows, such as totals. Over several clusters, numbers are added up."""


def with_row_objects(value: Any) -> Any:
    """For scripts and `--json`: each `{columns, rows}` gets its rows as objects."""
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("columns"), list) and isinstance(value.get("rows"), list):
        rows = [dict(zip(value["columns"], row, strict=True)) for row in value["rows"]]
        rest = {name: item for name, item in value.items() if name not in ("columns", "rows")}
        return {"rows": rows, **rest} if rest else rows
    return {name: with_row_objects(item) for name, item in value.items()}


def encoded_size(value: Any) -> int:
    return len(msgspec.json.encode(value))


def within_limit(result: dict[str, Any]) -> dict[str, Any]:
    """Drops whole entries from the largest part until the result fits, and says so."""
    cut: dict[str, None] = {}
    while encoded_size(result) > MAX_CHARACTERS - 500:
        cut[_halve_largest(result)] = None
    if cut:
        note = f"Too large: {shorten(', '.join(cut))} was cut short. Ask for less, or use run_script."
        result["warnings"] = [*result.get("warnings", []), note]
    return result


def _halve_largest(holder: Any) -> str:
    """Halves the largest part of a dict or list in place, and returns the name of that part."""
    place = max(holder if isinstance(holder, dict) else range(len(holder)), key=lambda key: encoded_size(holder[key]))
    value = holder[place]
    if isinstance(value, str):
        holder[place] = shorten(value, len(value) // 2)
        return str(place)
    entries = list(value.values()) if isinstance(value, dict) else value
    is_record = isinstance(value, dict) and len(value) < 30
    # Dropping entries would lose the fields of a record, and would not help where one entry is most of the size.
    if is_record or 2 * max(map(encoded_size, entries)) > encoded_size(value):
        holder[place] = value = dict(value) if isinstance(value, dict) else list(value)
        inner = _halve_largest(value)
        return f"{place}.{inner}" if isinstance(value, dict) else str(place)
    holder[place] = (
        dict(list(value.items())[: len(value) // 2]) if isinstance(value, dict) else value[: len(value) // 2]
    )
    return str(place)
