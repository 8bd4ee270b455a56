"""Perl gives a value the JSON type of its last use. This makes an answer fit its shape where that needs no guess.

Text may come as a number, false as "", and a field that is not set as null. A figure that makes no sense becomes
unknown, if its shape allows that. All else is left to fail, since a default in its place could be a wrong belief.
"""

import math
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

_LEAVE_OUT = object()


def in_shape(answer: Any, shape: type[T]) -> T:
    """Raises msgspec's ValidationError where it does not fit even so."""
    try:
        return msgspec.convert(answer, shape, strict=False)
    except msgspec.ValidationError:
        return msgspec.convert(_fitted(answer, inspect.type_info(shape)), shape, strict=False)


def _fitted(value: Any, declared: inspect.Type) -> Any:
    match declared:
        case inspect.Metadata():
            return _fitted(value, declared.type)
        case inspect.UnionType() if value is not None:
            return _fitted_to_one_of(value, declared)
        case inspect.StructType() if isinstance(value, dict):
            return _fitted_fields(value, declared)
        case inspect.ListType() if isinstance(value, list):
            rows = (_fitted(row, declared.item_type) for row in value)
            return [row for row in rows if row is not _LEAVE_OUT]
        case inspect.DictType() if isinstance(value, dict):
            return {key: _fitted(item, declared.value_type) for key, item in value.items()}
        case inspect.StrType() if type(value) in (int, float):
            return str(value)
        case inspect.BoolType() if value == "":
            return False
    return value


def _fitted_to_one_of(value: Any, declared: inspect.UnionType) -> Any:
    choices = [each for each in declared.types if not isinstance(each, inspect.NoneType)]
    match choices:
        case [inspect.IntType() | inspect.FloatType() as figure]:
            return _figure(value, figure)
        case [only]:
            return _fitted(value, only)
    kinds = {each.tag: each for each in choices if isinstance(each, inspect.StructType)}
    tag = value.get(next(iter(kinds.values())).tag_field) if kinds and isinstance(value, dict) else None
    if not isinstance(tag, str) or not tag:
        return value
    # A later version may list a new kind of row.
    return _fitted_fields(value, kinds[tag]) if tag in kinds else _LEAVE_OUT


def _fitted_fields(value: dict[str, Any], declared: inspect.StructType) -> dict[str, Any]:
    result = dict(value)
    for field in declared.fields:
        name = field.encode_name
        if value.get(name) is not None:
            result[name] = _fitted(value[name], field.type)
        elif not field.required:
            result.pop(name, None)
    return result


def _figure(value: Any, declared: inspect.IntType | inspect.FloatType) -> float | None:
    """None for "N/A", NaN, or a counter that ran below zero and wrapped."""
    try:
        number = value if type(value) is int else float(value)
    except (TypeError, ValueError):
        return None
    lowest = -math.inf if declared.ge is None else declared.ge
    highest = math.inf if declared.le is None else declared.le
    if not lowest <= number <= highest or number in (math.inf, -math.inf):
        return None
    return int(number) if isinstance(declared, inspect.IntType) else number
