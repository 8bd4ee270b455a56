"""Parameters as a caller typed them, made into what Proxmox takes. Policy judges this form, and only it is sent."""

import re
from collections.abc import Mapping
from typing import Any

from pve_steward.config.coercion import TRUTH
from pve_steward.errors import StewardError, did_you_mean, invalid, shorten, some
from pve_steward.wire.catalogue import PLACEHOLDER, Operation, Parameter, family_of
from pve_steward.wire.properties import BARE, parse_properties, print_properties

MAX_PARAMETERS = 500


def flatten(params: Mapping[str, Any]) -> dict[str, Any]:
    """Needs no schema: flags become 1 or 0, objects property strings, and a list of one its item."""
    flat = {}
    for name, value in params.items():
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,79}", name, re.ASCII):
            raise invalid(f"{shorten(name, 80)!r} is no parameter name.", "Give the plain name, such as net0.")
        if isinstance(value, list):
            items = [_scalar(name, item) for item in value] or [""]
            flat[name] = items if len(items) > 1 else items[0]
        elif value is not None:
            flat[name] = _scalar(name, value)
    # Each name in `delete` is a change of its own, with an earlier value and an undo.
    deleted = re.findall(r"[^\s,;\0]+", str(flat.get("delete", "")))
    if len(flat) + len(deleted) > MAX_PARAMETERS:
        message = f"A request takes at most {MAX_PARAMETERS} parameters, counting the names in `delete`."
        raise StewardError("too_large", message, "Split it.")
    return flat


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, dict) and all(isinstance(item, str | int | float) for item in value.values()):
        return print_properties(value)
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if not isinstance(value, str | int | float):
        raise invalid(f"`{name}` is nested too deeply, or holds null.", "Give text, a number, or a list of them.")
    return value


def conform(operation: Operation, path: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Flat parameters, held against the schema. No error repeats a value, which may be a secret."""
    pairs = zip(operation.path.split("/"), path.split("/", operation.path.count("/")), strict=True)
    in_path = {found[1]: value for part, value in pairs if (found := PLACEHOLDER.fullmatch(part))}
    conformed = {}
    for name, value in params.items():
        if name in in_path:
            if str(value).lower() != in_path[name].lower():
                raise _bad(operation, f"`{name}` differs from its value in the path.")
        elif rule := operation.parameter(name):
            conformed[name] = _value(operation, name, value, rule)
        elif operation.takes_others:
            conformed[name] = value
        else:
            hint = did_you_mean(name, operation.parameters) or f" It takes {some(operation.parameters, 20) or 'none'}."
            raise _bad(operation, f"There is no parameter `{name}`.{hint}")
    if missing := [name for name, rule in operation.parameters.items() if rule.required and name not in conformed]:
        raise _bad(operation, f"It needs {some(f'`{name}`' for name in missing)}.")
    return conformed


def _value(operation: Operation, name: str, value: Any, rule: Parameter) -> Any:
    if rule.type in ("array", "any") and isinstance(value, list):
        return [_value(operation, name, item, rule) for item in value]
    if isinstance(value, list):
        if not rule.format.endswith("-list") and name != "tags":
            raise _bad(operation, f"`{name}` takes one value, not a list.")
        value = ",".join(map(str, value))
    if rule.type in ("boolean", "integer", "number"):
        return _number(operation, name, value, rule)
    text = str(value)
    if rule.enum and text not in rule.enum:
        same = [choice for choice in rule.enum if choice.lower() == text.strip().lower()]
        if not same:
            raise _bad(operation, f"`{name}` is one of {some(rule.enum, 30)}.{did_you_mean(text, rule.enum)}")
        return same[0]
    if rule.max_length is not None and len(text) > rule.max_length:
        raise _bad(operation, f"`{name}` takes at most {rule.max_length} characters.")
    for key in parse_properties(text) if rule.keys else ():
        if key != BARE and key not in rule.keys and family_of(key) not in rule.keys:
            raise _bad(operation, f"`{name}` has no option `{shorten(key, 40)}`.{did_you_mean(key, rule.keys)}")
    return value


def _number(operation: Operation, name: str, value: Any, rule: Parameter) -> float:
    text = str(value).strip().lower()
    # Some flags, such as a firewall rule's `enable`, are declared as integers.
    if text in TRUTH:
        text = str(int(TRUTH[text]))
    elif rule.type == "boolean":
        raise _bad(operation, f"`{name}` is true or false.")
    if not re.fullmatch(r"-?[0-9]{1,20}" + (r"(\.[0-9]+)?" if rule.type == "number" else ""), text):
        raise _bad(operation, f"`{name}` is a plain {rule.type}, without a unit.")
    number = float(text) if "." in text else int(text)
    is_too_low = rule.minimum is not None and number < rule.minimum
    is_too_high = rule.maximum is not None and number > rule.maximum
    if is_too_low or is_too_high:
        raise _bad(operation, f"`{name}` is out of its range, {range_of(rule)}.")
    return number


def range_of(rule: Parameter) -> str:
    low, high = ("" if limit is None else f"{limit:.15g}" for limit in (rule.minimum, rule.maximum))
    if low:
        return f"{low}..{high}" if high else f">={low}"
    return f"<={high}" if high else ""


def _bad(operation: Operation, problem: str) -> StewardError:
    return invalid(problem, f'search_api("{operation.call}") shows its parameters.')
