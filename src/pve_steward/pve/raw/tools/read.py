"""read_api: any read of the API, as rows that can be filtered, sorted and paged."""

import asyncio
import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from operator import methodcaller
from typing import Annotated, Any

from pve_steward.errors import StewardError, did_you_mean, invalid, not_found, shorten, some
from pve_steward.pve.access.sight import sights_for
from pve_steward.pve.client.catalogues import read_catalogue
from pve_steward.pve.client.paths import GUEST_PATH
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.raw.reads import IDENTITY, WIDE_PATH, Answer, Params, read_raw, with_real_nodes
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import PAGE_BYTES, Listing, Result, encoded_size
from pve_steward.toolkit.toolbox import Call
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.parameters import conform, flatten
from pve_steward.wire.paths import normalise
from pve_steward.wire.secrets import MASK

Row = dict[str, Any]

OUTLINE_BYTES = 400
MAX_FIELDS = 200
MAX_FIELD_CHARACTERS = 120
MAX_FILTERS = 20
MAX_FILTER_CHARACTERS = 200
EXPLAINED_FIELDS = 3
CONDITION = re.compile(r"([\w.-]+)\s*(!=|>=|<=|==?|>|<)\s*(.*)", re.DOTALL)
COMPARISONS = {">": float.__gt__, "<": float.__lt__, ">=": float.__ge__, "<=": float.__le__}


class AnswerHead(Result):
    changes: str | None = None
    """Network edits that are staged."""
    data: Any = None
    """For programs: an answer that is no list, as it is."""


def _reads_a_long_list(arguments: Mapping[str, Any]) -> bool:
    return WIDE_PATH.search(arguments["path"]) is not None


@tool("api", "Read any API path", paging=("sort",), head=AnswerHead, live=True, wide=_reads_a_long_list)
async def read_api(
    cluster: Cluster,
    call: Call,
    *,
    path: Annotated[str, about("Such as /access/users")],
    params: Params | None = None,
    filter: Annotated[list[str], about("All must match: text, col=glob, col!=x, col>5")] | None = None,
    open: Annotated[str, about("Nested part, as a.0.b")] | None = None,
    fields: Annotated[list[str], about("Columns or keys to show")] | None = None,
) -> Listing[Any]:
    """GET any API path that no other tool covers; search_api finds it. An object comes as key and value rows."""
    _check_limits(filter or [], fields or [])
    path, params = await with_real_nodes(cluster, normalise(path), flatten(params or {}))
    # Under `allow` no list passes for a whole one anyway.
    sights = [] if cluster.scope.hides_anything else sights_for(path)
    answer, _ = await asyncio.gather(_ask(cluster, path, params), asyncio.gather(*map(cluster.warn_if_hidden, sights)))
    if answer.is_filtered:
        cluster.warnings.add("Rows outside `allow` are left out.")
    if isinstance(answer.data, list) and (answer.total or 0) > len(answer.data):
        cluster.warnings.add(
            f"Proxmox sent {len(answer.data)} of {answer.total} rows; `start` and `limit` in params choose."
        )
    data = _opened(answer.data, open) if open else answer.data
    placed = _rows(data, fields)
    names = _column_names([row for _, row in placed])
    if isinstance(data, dict) and fields:
        unset = [name for name in dict.fromkeys(fields) if name not in names]
        _warn_of_unset(cluster, unset, names)
        names += unset
    for condition in filter or []:
        matches = _matcher(condition, names)
        placed = [(place, row) for place, row in placed if matches(row)]
    rows = [row for _, row in placed]
    if call.bounded and encoded_size(rows) > PAGE_BYTES:
        rows = [_outlined(row, ".".join(part for part in (open, place) if part), data) for place, row in placed]
    whole = None if call.bounded or isinstance(data, list) or filter or fields else data
    keys = dict(zip(map(id, rows), _keys(rows), strict=True))
    columns: dict[str, Callable[[Row], Any]] = {name: methodcaller("get", name) for name in names}
    shown = [name for name in names if name != "digest" or not call.bounded]
    return Listing(rows, columns, lambda row: keys[id(row)], shown, AnswerHead(changes=answer.changes, data=whole))


def _check_limits(filters: list[str], fields: list[str]) -> None:
    """Each filter is tried on each row, and each field is read from each row."""
    if len(fields) > MAX_FIELDS or any(len(name) > MAX_FIELD_CHARACTERS for name in fields):
        message = f"`fields` takes at most {MAX_FIELDS} names of {MAX_FIELD_CHARACTERS} characters each."
        raise StewardError("too_large", message, "Leave it out to get them all.")
    if len(filters) > MAX_FILTERS or any(len(condition) > MAX_FILTER_CHARACTERS for condition in filters):
        message = f"`filter` takes at most {MAX_FILTERS} conditions of {MAX_FILTER_CHARACTERS} characters each."
        raise StewardError("too_large", message, "Use fewer or shorter ones, or filter in run_script.")


def _warn_of_unset(cluster: Cluster, unset: list[str], names: list[str]) -> None:
    # The search for a near name is slow, so only the first few get one.
    for name in unset[:EXPLAINED_FIELDS]:
        cluster.warnings.add(f"`{shorten(name, 80)}` is not set.{did_you_mean(name, names)}")
    if others := unset[EXPLAINED_FIELDS:]:
        cluster.warnings.add(f"Not set either: {some(shorten(name, 80) for name in others)}.")


async def _ask(cluster: Cluster, path: str, params: dict[str, Any]) -> Answer:
    """The schema can lag behind the API, so it only explains a read that Proxmox has refused."""
    try:
        return await read_raw(cluster, path, params)
    except ProxmoxError as error:
        found = GUEST_PATH.match(path)
        if found and error.code == "guest_not_on_node":
            guest = (await cluster.inventory()).guest(f"id:{found['vmid']}")
            error.next = f"Its path is {guest.path()}."
        elif error.code in ("unsupported", "invalid_argument") and (catalogue := await read_catalogue(cluster)):
            conform(catalogue.require("GET", path), path, params)
        raise


def _opened(data: Any, place: str) -> Any:
    rest = place.strip()
    while rest:
        parts = dict(enumerate(data)) if isinstance(data, list) else data if isinstance(data, dict) else {}
        # A key may itself hold dots.
        dotted = f"{rest}."
        fitting = [key for key in parts if dotted.startswith(f"{key}.")]
        if not fitting:
            names = parts if isinstance(data, dict) else ()
            raise not_found("part", rest, map(str, names), f"Here are {some(parts, 30) or 'no further parts'}.")
        key = max(fitting, key=lambda key: len(str(key)))
        data, rest = parts[key], rest[len(str(key)) + 1 :]
    return data


def _rows(data: Any, fields: list[str] | None) -> list[tuple[str, Row]]:
    """Each with its place in the answer."""
    if isinstance(data, dict):
        if fields and not {"key", "value"}.issuperset(fields):
            return [("", data)]
        return [(key, {"key": key, "value": data[key]}) for key in sorted(data)]
    items = data if isinstance(data, list) else data.splitlines() if isinstance(data, str) else [data]
    rows = [item if isinstance(item, dict) else {"value": item} for item in items if item is not None]
    return [(str(number), row) for number, row in enumerate(rows)]


def _column_names(rows: list[Row]) -> list[str]:
    names = {name for row in rows for name in row}
    return [name for name in IDENTITY if name in names] + sorted(names.difference(IDENTITY))


def _matcher(condition: str, names: list[str]) -> Callable[[Row], bool]:
    found = CONDITION.fullmatch(condition.strip())
    if not found:
        text = condition.strip().lower()
        return lambda row: any(text in str(value).lower() for value in row.values() if value != MASK)
    name, operator, wanted = found.groups()
    if names and name not in names:
        raise invalid(
            f"There is no column '{shorten(name, 80)}'.{did_you_mean(name, names)}", f"Use {some(names, 60)}."
        )
    if operator in COMPARISONS:
        limit = _number(wanted)
        if limit is None:
            raise invalid(f"'{shorten(condition, 80)}' does not compare with a number.", "Give it without a unit.")
        return lambda row: (value := _number(row.get(name))) is not None and COMPARISONS[operator](value, limit)
    # `fnmatchcase` would keep the last 32,768 patterns that callers sent.
    glob = re.compile(fnmatch.translate(wanted.lower()))
    return lambda row: bool(glob.match(str(row.get(name, "")).lower())) == (operator != "!=")


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def _outlined(row: Row, place: str, data: Any) -> Row:
    def outline(name: str, value: Any) -> Any:
        is_long_text = isinstance(value, str) and len(value) > OUTLINE_BYTES and "\n" in value.strip()
        if not is_long_text and (not isinstance(value, dict | list) or encoded_size(value) <= OUTLINE_BYTES):
            return value
        is_whole = name == "value" and (list(row) == ["value"] or (isinstance(data, dict) and row is not data))
        where = place if is_whole else f"{place}.{name}".lstrip(".")
        if isinstance(value, dict):
            return f"<open={where}: keys {shorten(some(value, 6), 100)}>"
        return (
            f"<open={where}: {len(value.splitlines())} lines>"
            if is_long_text
            else f"<open={where}: {len(value)} items>"
        )

    return {name: outline(name, value) for name, value in row.items()}


def _keys(rows: list[Row]) -> list[Hashable]:
    """By an identifying field, so that a row whose figures change between pages is still the same row."""
    seen: Counter[str] = Counter()
    keys: list[Hashable] = []
    for row in rows:
        name = next((name for name in IDENTITY if name in row), None)
        mark = repr(row[name] if name else sorted(row.items()))
        seen[mark] += 1
        keys.append((mark, seen[mark]))
    return keys
