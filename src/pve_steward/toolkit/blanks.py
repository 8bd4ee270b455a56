"""Models fill arguments that they do not need with "", [] or 0, above all where a host makes every one required.

A blank counts as left out. It is refused where that would make a change reach further.
"""

import contextlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from pve_steward.errors import invalid
from pve_steward.toolkit.registry import Tool, arguments_of

BLANKS_OF_A_FILLED_FORM = 3
SHAPES: dict[type, Any] = {
    inspect.DictType: dict | None,
    inspect.ListType: list,
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
}


class Given(NamedTuple):
    arguments: dict[str, Any]
    warnings: list[str]
    blanks: list[str]
    """Those of the tool's own arguments that were left out."""

    def warnings_beside(self, result: Mapping[str, Any]) -> list[str]:
        """Whoever meant a blank to clear a value must not read "unchanged" as "it is clear already"."""
        if result.get("status") != "unchanged" or not self.blanks:
            return self.warnings
        return [*self.warnings, f"Taken as left out, since a blank clears nothing: {', '.join(self.blanks)}."]


def without_blanks(tool: Tool, targets: tuple[str, ...], sent: Mapping[str, Any], *, in_script: bool = False) -> Given:
    """A script's empty list is what an earlier line found, so there it selects nothing."""
    optional = _optional_fields(tool, targets)
    arguments, blanks = {}, {}
    for name, as_sent in sent.items():
        field = optional.get(name)
        value = _decoded(as_sent, field) if field else as_sent
        is_verbatim = name in tool.verbatim and isinstance(value, dict) and value != {}
        if field is None or value is None or is_verbatim or (in_script and as_sent == []):
            arguments[name] = value
        elif not _is_blank(value, field):
            arguments[name] = _without_blank_items(value)
        elif (name in tool.narrowing or name == "dry_run") and not _is_zero(value):
            raise invalid(f"`{name}` is blank, and without it this change would reach further.", _cure(field))
        else:
            blanks[name] = value
    own = [each.name for each in tool.own_arguments if each.name in blanks]
    is_filled = len(blanks) >= BLANKS_OF_A_FILLED_FORM or (own and _has_every_argument(tool, sent))
    if not is_filled:
        # By itself, a 0 that is out of range is a mistake to point out, not a blank.
        zeros = {name: value for name, value in blanks.items() if _is_zero(value)} if tool.is_change else {}
        return Given(arguments | zeros, [], own)
    fillers = [name for name in arguments if _may_be_filler(name, arguments[name], optional, tool)]
    kept = {name: value for name, value in arguments.items() if name not in fillers}
    return Given(kept, [_taken_as_left_out({name: arguments[name] for name in fillers})] if fillers else [], own)


@cache
def _optional_fields(tool: Tool, targets: tuple[str, ...]) -> dict[str, inspect.Field]:
    declared = inspect.type_info(arguments_of(tool, targets))
    assert isinstance(declared, inspect.StructType)
    return {field.name: field for field in declared.fields if not field.required}


def _is_blank(value: Any, field: inspect.Field) -> bool:
    if isinstance(value, list | dict):
        return not _without_blank_items(value)
    if _is_zero(value):
        return _is_below_its_range(field.type)
    return _is_blank_text(value) or (isinstance(value, str) and value.strip() in ("[]", "{}"))


def _is_blank_text(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


def _is_below_its_range(declared: inspect.Type) -> bool:
    number = _plain(declared)
    return isinstance(number, inspect.IntType | inspect.FloatType) and (number.gt == 0 or (number.ge or 0) > 0)


def _plain(declared: inspect.Type) -> inspect.Type:
    """Without its description, and without `| None`."""
    match declared:
        case inspect.Metadata():
            return _plain(declared.type)
        case inspect.UnionType():
            return _plain(declared.types[0])
    return declared


def _decoded(value: Any, field: inspect.Field) -> Any:
    """Models send any value as JSON text, which may be or hold a blank. Other text is judged later, with a reason."""
    if isinstance(value, str) and (shape := SHAPES.get(type(_plain(field.type)))):
        with contextlib.suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            return msgspec.json.decode(value, type=shape)
    return value


def _cure(field: inspect.Field) -> str:
    match _plain(field.type):
        case inspect.BoolType():
            return "Give true or false."
        case inspect.IntType() | inspect.FloatType():
            return "Give a number, or leave it out."
    return 'Name what is meant, or give "*" for all.'


def _without_blank_items(value: Any) -> Any:
    if isinstance(value, list):
        return [item for item in value if not _is_blank_text(item)]
    if isinstance(value, dict):
        # No tool takes objects within objects, and nothing has checked their depth yet.
        kept = {key: item for key, item in value.items() if not _is_blank_text(item)}
        return {key: _without_blank_items(item) if isinstance(item, list) else item for key, item in kept.items()}
    return value


def _has_every_argument(tool: Tool, sent: Mapping[str, Any]) -> bool:
    return all(sent.get(each.name) is not None for each in tool.own_arguments)


def _may_be_filler(name: str, value: Any, optional: Mapping[str, inspect.Field], tool: Tool) -> bool:
    """`false` and 0 can mean "turn it off". Among blanks they more likely mean nothing, and would unset a value."""
    changes_something = name in optional and optional[name].default is None and name not in tool.narrowing
    return changes_something and (value is False or _is_zero(value))


def _taken_as_left_out(fillers: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{name}={msgspec.json.encode(value).decode()}" for name, value in fillers.items())
    return (
        f"Taken as left out, like the blanks beside them: {listed}. To set one, omit the blanks or send them as null."
    )
