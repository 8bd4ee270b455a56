"""Results for other programs. What they print is safe to look at in a terminal or a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from pve_steward.cli.terminal import cell
from pve_steward.units import UNPRINTABLE

FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def json_text(value: Any) -> str:
    """JSON itself lets DEL, the C1 controls and the marks that turn text around stand unescaped."""
    return UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], msgspec.json.encode(value).decode())


def csv_text(columns: list[str], rows: list[list[Any]]) -> str:
    text = io.StringIO()
    # Unquoted, a text would be split where a spreadsheet takes `;` for the separator, and could begin a formula there.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_csv_cell, row) for row in [columns, *rows])
    return text.getvalue()


def as_table(result: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """A listing's rows or a report's findings. Any other result gets a row for each of its values."""
    table = result.get("findings", result)
    if "columns" in table and "rows" in table:
        return table["columns"], table["rows"]
    return ["field", "value"], [list(pair) for pair in _values("", result)]


def _values(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        yield path.removeprefix("."), value
    elif "columns" in value and "rows" in value:
        for number, row in enumerate(value["rows"], 1):
            yield from _values(f"{path}.{number}", dict(zip(value["columns"], row, strict=True)))
    else:
        for name, item in value.items():
            yield from _values(f"{path}.{name}", item)


def _csv_cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = cell(value)
    return f"'{text}" if FORMULA.match(text) else text
