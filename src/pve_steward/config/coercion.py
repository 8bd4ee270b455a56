"""Turns what a person or a model typed into a declared type: it forgives types, never names."""

import math
import re
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from pve_steward.errors import ErrorCode, StewardError, did_you_mean, shorten, some

T = TypeVar("T")

TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
WITH_UNIT = re.compile(r"[0-9.]+ ?[A-Za-z%]+")
IPV6_ADDRESS = re.compile(r"\s*\[[0-9A-Fa-f]*:")


def coerce(value: Any, declared: type[T], code: ErrorCode, next: str) -> T:
    described: type = declared
    try:
        return msgspec.convert(_fit(value, _type_info(described), ""), declared, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise StewardError(code, str(error).replace("`$.", "`"), next) from None
    except RecursionError:
        raise StewardError("too_large", "JSON in a string nests too deeply.", "Flatten it.") from None


@cache
def _type_info(declared: type) -> inspect.Type:
    return inspect.type_info(declared)


def _fit(value: Any, declared: inspect.Type, where: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        # JSON would turn it into null, which can mean "delete".
        raise ValueError(f"`{where}` must be a finite number.")
    match declared:
        case inspect.AnyType() if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                _fit(item, declared, where)
        case inspect.Metadata():
            return _fit(value, declared.type, where)
        case inspect.UnionType():
            return _fit(value, declared.types[0], where)
        case inspect.StructType():
            return _fit_fields(_unwrap_json(value, "{", where), declared, where)
        case inspect.DictType():
            value = _unwrap_json(value, "{", where)
            if isinstance(value, dict):
                return {key: _fit(item, declared.value_type, f"{where}.{key}") for key, item in value.items()}
        case inspect.ListType():
            value = _unwrap_json(value, "[", where)
            return [_fit(item, declared.item_type, where) for item in (value if isinstance(value, list) else [value])]
        case inspect.LiteralType():
            return _choose(value, declared.values, where)
        case inspect.BoolType() if isinstance(value, str):
            return TRUTH.get(value.strip().lower(), value)
        case inspect.IntType() | inspect.FloatType() if isinstance(value, str):
            if WITH_UNIT.fullmatch(value.strip()):
                raise ValueError(f"`{where}` takes a plain number, without a unit.")
            return value.strip()
        case inspect.StrType() if type(value) in (int, float):
            return str(value)
    return value


def _fit_fields(value: Any, declared: inspect.StructType, where: str) -> Any:
    if not isinstance(value, dict):
        return value
    fields = {field.name: field.type for field in declared.fields}
    prefix = f"{where}." if where else ""
    for name in value:
        if name not in fields:
            hint = did_you_mean(str(name), fields) or f" Known: {some(fields, 40) or 'none'}."
            raise ValueError(f"Unknown name `{prefix}{shorten(str(name), 80)}`.{hint}")
    return {name: _fit(item, fields[name], prefix + name) for name, item in value.items() if item is not None}


def _choose(value: Any, choices: tuple[Any, ...], where: str) -> Any:
    for choice in choices:
        if str(choice).lower() == str(value).strip().lower():
            return choice
    raise ValueError(f"`{where}` must be one of {some(choices, 40)}, not '{shorten(str(value), 80)}'.")


def _unwrap_json(value: Any, opening: str, where: str) -> Any:
    """Some hosts send an object or an array as a JSON string."""
    if isinstance(value, str) and value.lstrip().startswith(opening) and not IPV6_ADDRESS.match(value):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            # The text is not shown: it may hold a password.
            raise ValueError(f"`{where}` starts like JSON but is not valid JSON.") from None
    return value
