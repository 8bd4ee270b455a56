"""What a raw write rests on, must leave behind and can take back, as far as reading its path can tell."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from pve_steward.errors import StewardError, not_found
from pve_steward.gate.facts import same
from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY
from pve_steward.pve.client.paths import LATE_DIGEST, STORAGE_PATH
from pve_steward.pve.client.secrets import redact_params
from pve_steward.pve.guests.steps.config import expected_value
from pve_steward.pve.inventory.ids import volume_name
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.raw.reads import IDENTITY, read_raw
from pve_steward.pve.raw.scope import ReadScope
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.pve.review.risk import is_read
from pve_steward.wire.catalogue import Catalogue, Operation
from pve_steward.wire.properties import parse_properties, split_list
from pve_steward.wire.secrets import MASK

Json = dict[str, Any]

NOT_A_VALUE = frozenset({"digest", "delete"})
NOT_A_SIMPLE_UPDATE = frozenset({"append", "moveto", "revert", "force", "regenerate"})
NOTES = ("comment", "description", "notes")
# Lists that Proxmox sends in another order each time.
UNORDERED = frozenset({"content", "nodes", "groups", "privs", "users", "members", "resources"})
# Fields of a row that change by themselves. Shown in a plan, they would make it stale.
DRIFTING = re.compile(
    r"digest|(next|last)-run|uptime|pid|cpu|used|disk|mem|memhost|freemem|swap|balloon|ballooninfo|verification"
    r"|net(in|out)|disk(read|write)|pressure\w+|tfa-locked-until"
)


async def with_effects(cluster: Cluster, catalogue: Catalogue | None, step: Step) -> Step:
    async def read(path: str) -> Any:
        if not is_read("GET", path) or (catalogue and "GET" not in catalogue.at(path)):
            return None
        try:
            return (await read_raw(cluster, path, {})).data
        except StewardError as error:
            if catalogue and error.code not in ("out_of_scope", "invalid_argument"):
                cluster.warnings.unseen("the present values", error)
            return None

    operation = catalogue.require(step.method, step.path) if catalogue else Operation(step.method, step.path)
    if step.method == "PUT" or (step.method == "POST" and endpoint_of(step).takes_guest_digest):
        present = await read(step.path) if step.params else None
        return _update(step, operation, present) if isinstance(present, dict) else step
    if step.method == "DELETE" and endpoint_of(step).by_position:
        present = await read(step.path)
        return (
            replace(_removal(step, present), guards=[_same_rule(step, present)]) if isinstance(present, dict) else step
        )
    if not endpoint_of(step).listing_is_reliable:
        return step
    if step.method == "DELETE" and operation.path.endswith("}"):
        found = STORAGE_PATH.fullmatch(step.path)
        if found and found["volume"]:
            if cluster.scope.hides_anything:
                # A hidden volume is missing from the listing, and must not be called absent.
                ReadScope(await cluster.scoped()).check("GET", step.path, {})
            listing, name = step.path[: found.start("volume") - 1], f"{found['storage']}:{volume_name(found['volume'])}"
        else:
            listing, _, name = step.path.rpartition("/")
        return _deletion(step, listing, name, await read(listing))
    if step.method == "POST" and catalogue and operation.returns == "null" and not operation.path.endswith("}"):
        return _creation(step, await read(step.path) if step.params.keys() & set(IDENTITY) else None)
    return step


def _update(step: Step, operation: Operation, present: Json) -> Step:
    rule = operation.parameter("delete")
    removed = split_list(step.params.get("delete")) if rule is None or rule.type != "boolean" else []
    wanted: Json = {key: value for key, value in step.params.items() if key not in NOT_A_VALUE}
    wanted |= dict.fromkeys(removed)
    earlier = {key: _in_order(key, present[key]) for key in wanted if key in present}
    guarded = {
        key: split_list(value) if key in UNORDERED else value for key, value in earlier.items() if _is_plain(value)
    }
    guards = [Fact(f"{step.path} has the values that the plan showed", step.path, guarded)] if guarded else []
    step = replace(
        step, earlier=earlier, guards=[_same_rule(step, present)] if endpoint_of(step).by_position else guards
    )
    if endpoint_of(step).takes_guest_digest and "digest" in present:
        step.params = {"digest": present["digest"]} | step.params
    if NOT_A_SIMPLE_UPDATE & wanted.keys():
        return step
    after = {key: _as_read(operation, key, value) for key, value in wanted.items()}
    open_values = redact_params(wanted, step.path)
    exact = {
        key: after[key]
        for key, value in wanted.items()
        if open_values[key] == value
        and _reads_back(operation, key, value, present)
        and not same(after[key], present.get(key))
    }
    step.end.expect = [Fact(f"{step.path} shows the new values", step.path, exact)] if exact else []
    if open_values == wanted and endpoint_of(step).can_be_undone:
        step.undo = _undo(step, operation, after, present)
    return step


def _undo(step: Step, operation: Operation, after: Json, present: Json) -> list[Step]:
    rule = operation.parameter("delete")
    params: Json = {}
    for key in after:
        value = present.get(key)
        # A disk that was replaced or removed does not come back by its name.
        if DISK_KEY.fullmatch(key) or (value is not None and not _is_plain(value)):
            return []
        if value is not None:
            declared = operation.parameter(key)
            params[key] = (
                ",".join(value) if isinstance(value, list) and declared and declared.type != "array" else value
            )
        elif rule and rule.type != "boolean":
            params["delete"] = ",".join([*split_list(params.get("delete")), key])
        elif key in NOTES:
            params[key] = ""
        else:
            return []
    if not params:
        return []
    late = {"digest": LATE_DIGEST} if endpoint_of(step).takes_guest_digest else {}
    untouched = _same_rule(step, present).has if endpoint_of(step).by_position else {}
    guard = Fact(f"{step.path} is as that change left it", step.path, untouched | after)
    back = Fact(
        f"{step.path} shows its earlier values",
        step.path,
        {key: _as_read(operation, key, present.get(key)) for fact in step.end.expect for key in fact.has},
    )
    summary = f"{step.method} {step.path} {describe(params)}"
    return [
        Step(
            summary,
            step.method,
            step.path,
            params | late,
            guards=[guard],
            end=EndState(expect=[back] if back.has else []),
        )
    ]


def _as_read(operation: Operation, key: str, value: Any) -> Any:
    """The value as a `Fact` must hold it, to match Proxmox's own spelling."""
    if NIC_KEY.fullmatch(key):
        return expected_value(key, value)
    rule = operation.parameter(key)
    if rule is None or value is None:
        return value
    if rule.type == "boolean" or (rule.type == "integer" and key == "enable"):
        return str(value) != "0"
    if rule.format.endswith("-list") or key == "tags":
        return split_list(value)
    return parse_properties(value) if rule.keys and "=" in str(value) else value


def _reads_back(operation: Operation, key: str, value: Any, present: Json) -> bool:
    """Proxmox rewrites many values and drops some defaults, and a check that fails a good write is worse than none."""
    rule = operation.parameter(key)
    if rule is None or value is None:
        return False
    if key in NOTES:
        return str(value).isascii() and str(value).isprintable()
    is_simple = rule.type in ("boolean", "integer") or bool(rule.enum)
    return is_simple and key in present and str(value) != rule.default and (rule.type == "boolean" or value != 0)


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str if items is value else str | int | float) for item in items) and MASK not in str(
        value
    )


def _same_rule(step: Step, present: Json) -> Fact:
    """Positions shift with every change, and the digest with a change to any other rule."""
    fields = dict.fromkeys(("source", "dest", "proto", "dport", "sport", "macro", "iface", "comment")) | present
    has = {key: value for key, value in fields.items() if key != "digest" and (value is None or _is_plain(value))}
    return Fact(f"{step.path} is the rule that the plan showed", step.path, has)


def _removal(step: Step, row: Json) -> Step:
    earlier = {key: _in_order(key, value) for key, value in row.items() if not DRIFTING.fullmatch(key)}
    return replace(step, earlier=earlier)


def _in_order(key: str, value: Any) -> Any:
    return ",".join(sorted(split_list(value))) if key in UNORDERED and _is_plain(value) else value


def _deletion(step: Step, listing: str, name: str, rows: Any) -> Step:
    if not isinstance(rows, list):
        return step
    for row in rows:
        key = next((key for key in IDENTITY if key in row), "") if isinstance(row, dict) else ""
        if key and str(row[key]) == name:
            return replace(
                _removal(step, row), end=EndState([Fact(f"{name} is gone", listing, row={key: name}, absent=True)])
            )
    if listing.endswith("/content"):
        # Proxmox would report success.
        raise not_found("volume", name, (str(row.get("volid")) for row in rows), "list_volumes shows what is there.")
    return step


def _creation(step: Step, rows: Any) -> Step:
    first = rows[0] if isinstance(rows, list) and rows and isinstance(rows[0], dict) else {}
    key = next((key for key in IDENTITY if key in first), "")
    name = str(step.params.get(key, ""))
    # An HA resource may be given without its type.
    if key == "sid" or not re.fullmatch(r"[a-z0-9@._-]+", name):
        return step
    return replace(step, end=EndState([Fact(f"{name} is listed", step.path, row={key: name})]))


def describe(values: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> str:
    """Every value whole. Short ones come first, so that a long one cannot bury them."""

    def shown(value: Any) -> str:
        text = ",".join(map(_text, value)) if isinstance(value, list) else _text(value)
        return text if re.fullmatch(r'[^\s"]+', text) else json.dumps(text, ensure_ascii=False)

    parts = (
        f"{key}={shown(value)}" + (f" (was {shown(earlier[key])})" if earlier and key in earlier else "")
        for key, value in values.items()
        if key != "digest"
    )
    return " ".join(sorted(parts, key=lambda part: len(part) > 60))


def _text(value: Any) -> str:
    """Proxmox sends the keys of an object in another order each time."""
    if isinstance(value, dict):
        return ",".join(f"{key}={_text(item)}" for key, item in sorted(value.items()))
    return str(value)
