"""Declared parameters and property strings, checked as Proxmox checks them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from .errors import ApiError, bad_params

UNKNOWN = "property is not defined in schema and the schema does not allow additional properties"
MISSING = "property is missing and it is not optional"
_SYNTAX = {"boolean": r"[01]", "integer": r"[+-]?\d+", "number": r"[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?"}
_TRUTH = {"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}

# Named formats raise ApiError on a bad value. `<name>-list` is a list of `<name>`.
FORMATS: dict[str, Callable[[str], object]] = {}


@dataclass(frozen=True)
class Param:
    type: str
    about: str = ""
    required: bool = False
    enum: Sequence[str] = ()
    minimum: float | None = None
    maximum: float | None = None
    max_length: int | None = None
    pattern: str | None = None
    format: "str | Params | None" = None  # a name in FORMATS, or the keys of a property string
    bare: bool = False  # in a property string, the key whose name may be left out
    alias: str | None = None  # in a property string, another name for this key
    names: str | None = None  # in a property string, the key that takes this alias as its value (virtio=<MAC>)
    items: "Param | None" = None
    versions: tuple[int, ...] = (8, 9)


Params = Mapping[str, Param]


class Rules(TypedDict, total=False):
    required: bool
    enum: Sequence[str]
    minimum: float
    maximum: float
    max_length: int
    pattern: str
    format: str | Params
    bare: bool
    alias: str
    names: str
    versions: tuple[int, ...]


def string(about: str = "", **rules: Unpack[Rules]) -> Param:
    return Param("string", about, **rules)


def choice(options: str, about: str = "", **rules: Unpack[Rules]) -> Param:
    return replace(string(about, **rules), enum=tuple(options.split()))


def integer(about: str = "", **rules: Unpack[Rules]) -> Param:
    return Param("integer", about, **rules)


def number(about: str = "", **rules: Unpack[Rules]) -> Param:
    return Param("number", about, **rules)


def boolean(about: str = "", **rules: Unpack[Rules]) -> Param:
    return Param("boolean", about, **rules)


def array(items: Param, about: str = "", **rules: Unpack[Rules]) -> Param:
    return Param("array", about, items=items, **rules)


def required(param: Param) -> Param:
    return replace(param, required=True)


def indexed(prefix: str, count: int, param: Param) -> dict[str, Param]:
    return {f"{prefix}{index}": param for index in range(count)}


def split_list(text: object) -> list[str]:
    return [item for item in re.split(r"[,;\s\0]+", str(text or "")) if item]


def validate(declared: Params, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns integers and booleans as int, numbers as float, arrays as lists and the rest as text."""
    values, errors = _check_all(declared, given, "")
    if errors:
        raise bad_params(errors)
    return values


def parse_properties(keys: Params, text: str, name: str = "") -> dict[str, str]:
    """Splits and checks a property string. Values stay text."""
    found: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        key, equals, value = part.partition("=")
        if not equals:
            key, value = next((key for key, param in keys.items() if param.bare), ""), part
            if not key:
                raise ApiError("value without key, but schema does not define a default key")
        elif not key or not value:
            raise ApiError("missing key in comma-separated list property")
        if key in keys and (named := keys[key].names):
            if named in found:
                raise ApiError(f"key alias '{named}' is already defined")
            found[named] = key
        if key in keys and (alias := keys[key].alias):
            key = alias
        if key in found:
            raise ApiError(f"duplicate key in comma-separated list property: {key}")
        found[key] = _TRUTH.get(value.lower(), value) if key in keys and keys[key].type == "boolean" else value
    if errors := _check_all(keys, found, f"{name}." if name else "")[1]:
        raise ApiError("\n".join(["format error", *(f"{key}: {text}" for key, text in errors.items())]))
    return found


def print_properties(keys: Params, values: Mapping[str, object]) -> str:
    """The bare value first, then required keys, then the rest by name."""
    order = sorted(values, key=lambda key: (not keys[key].bare, not keys[key].required, key))
    return ",".join(str(values[key]) if keys[key].bare else f"{key}={values[key]}" for key in order)


def _check_all(declared: Params, given: Mapping[str, Any], prefix: str) -> tuple[dict[str, Any], dict[str, str]]:
    values = {}
    errors = {prefix + key: MISSING for key, param in declared.items() if param.required and given.get(key) is None}
    for key, value in given.items():
        if key not in declared:
            errors[prefix + key] = UNKNOWN
        elif value is not None:
            values[key] = _check(declared[key], value, prefix + key, errors)
    return values, errors


def _check(param: Param, value: Any, name: str, errors: dict[str, str]) -> Any:
    if param.items:
        items = value if isinstance(value, list) else [value]
        return [_check(param.items, item, f"{name}[{index}]", errors) for index, item in enumerate(items)]
    try:
        text = _as_text(param, value)
        _check_text(param, text, name)
    except ApiError as error:
        errors[name] = error.message
        return None
    if param.type == "string":
        return text
    if param.type == "number":
        return float(text)
    # `int` refuses text of several thousand digits.
    return int(Decimal(text))


def _as_text(param: Param, value: Any) -> str:
    if isinstance(value, list) and isinstance(param.format, str) and param.format.endswith("-list"):
        return ",".join(map(str, value))
    if isinstance(value, bool) and param.type == "boolean":
        return str(int(value))
    if perl_type := {list: "ARRAY", dict: "HASH", bool: "JSON::PP::Boolean"}.get(type(value)):
        raise ApiError(f"type check ('{param.type}') failed - got {perl_type}")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if param.type in _SYNTAX and not re.fullmatch(_SYNTAX[param.type], text, re.ASCII):
        raise ApiError(f"type check ('{param.type}') failed - got '{text}'")
    return text


def _check_text(param: Param, text: str, name: str) -> None:
    if param.format:
        try:
            _check_format(param.format, text, name)
        except ApiError as error:
            raise ApiError(f"invalid format - {error.message}\n") from None
    if param.enum and text not in param.enum:
        raise ApiError(f"value '{text}' does not have a value in the enumeration '{', '.join(param.enum)}'")
    if param.pattern and not re.fullmatch(param.pattern, text):
        raise ApiError("value does not match the regex pattern")
    if param.max_length is not None and len(text) > param.max_length:
        raise ApiError(f"value may only be {param.max_length} characters long")
    if param.maximum is not None and float(text) > param.maximum:
        raise ApiError(f"value must have a maximum value of {param.maximum}")
    if param.minimum is not None and float(text) < param.minimum:
        raise ApiError(f"value must have a minimum value of {param.minimum}")


def _check_format(format: str | Params, text: str, name: str) -> None:
    if not isinstance(format, str):
        parse_properties(format, text, name)
    elif format in FORMATS:
        FORMATS[format](text)
    else:
        for item in split_list(text):
            FORMATS[format.removesuffix("-list")](item)
