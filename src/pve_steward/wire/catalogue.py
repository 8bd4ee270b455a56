"""The operations of a cluster's API, from the schema that its own node serves. None of it is bundled."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct

from pve_steward.errors import StewardError, shorten

PLACEHOLDER = re.compile(r"{([^{}/]*)}")
SPANNING = ("{volume}", "{cidr}")


def family_of(name: str) -> str:
    """`net[n]` for `net0`. A name without a number stays as it is."""
    stem = name.rstrip("0123456789")
    return name if stem == name else f"{stem}[n]"


class Parameter(Struct, omit_defaults=True):
    type: str = "string"
    about: str = ""
    required: bool = False
    default: str = ""
    enum: list[str] = []
    minimum: float | None = None
    maximum: float | None = None
    max_length: int | None = None
    pattern: str = ""
    format: str = ""
    keys: "dict[str, Parameter]" = {}
    """Of a property string."""


class Operation(Struct, omit_defaults=True):
    method: str
    path: str
    about: str = ""
    parameters: dict[str, Parameter] = {}
    """Less those in the path. A numbered family is named like `net[n]`."""
    takes_others: bool = False
    privileges: str = ""
    returns: str = "null"
    fields: list[str] = []
    """Of the answer, or of its rows."""

    @property
    def call(self) -> str:
        return f"{self.method} {self.path}"

    def parameter(self, name: str) -> Parameter | None:
        return self.parameters.get(name) or self.parameters.get(family_of(name))


class Catalogue:
    def __init__(self, operations: list[Operation]) -> None:
        self.operations = operations

    @cached_property
    def _by_path(self) -> dict[str, dict[str, Operation]]:
        by_path: dict[str, dict[str, Operation]] = {}
        # "{" sorts after letters, so a fixed segment is tried before a parameter in its place.
        for operation in sorted(self.operations, key=lambda each: each.path):
            by_path.setdefault(operation.path, {})[operation.method] = operation
        return by_path

    def at(self, path: str) -> dict[str, Operation]:
        """By method. The path may hold values or placeholders."""
        segments = path.split("/")
        return next((found for template, found in self._by_path.items() if _fits(template.split("/"), segments)), {})

    def require(self, method: str, path: str) -> Operation:
        found = self.at(path)
        if method in found:
            return found[method]
        if found:
            raise StewardError("not_found", f"{shorten(path)} takes no {method}.", f"Use {' or '.join(found)}.")
        near = self._near(path)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        next = "search_api finds an endpoint from plain words."
        raise StewardError("not_found", f"This cluster's API has no {shorten(path)}.{hint}", next)

    def _near(self, path: str) -> list[str]:
        typed = path[:200].split("/")

        def filled(template: str) -> str:
            parts = enumerate(template.split("/"))
            return "/".join(typed[at] if part.startswith("{") and at < len(typed) else part for at, part in parts)

        return difflib.get_close_matches(path[:200], {filled(template) for template in self._by_path}, n=2, cutoff=0.75)


def _fits(template: list[str], segments: list[str]) -> bool:
    if len(segments) != len(template) and not (template[-1] in SPANNING and len(segments) > len(template)):
        return False
    return all(part == segment or part.startswith("{") for part, segment in zip(template, segments, strict=False))


def parse_schema(script: bytes) -> list[Operation]:
    """From the viewer's script, or from its bare array. Raises ValueError for anything else."""
    text = script.decode(errors="replace")
    try:
        tree, _ = json.JSONDecoder().raw_decode(text, text.index("["))
        operations = list(_operations(tree))
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        operations = []
    if not operations:
        raise ValueError("it holds no API schema")
    return operations


def _operations(nodes: list[dict[str, Any]]) -> Iterator[Operation]:
    for node in nodes:
        in_path = PLACEHOLDER.findall(node["path"])
        for method, info in (node.get("info") or {}).items():
            declared, returns = info.get("parameters") or {}, info.get("returns") or {}
            yield Operation(
                method,
                node["path"],
                _text(info.get("description")),
                {name: each for name, each in _parameters(declared.get("properties")).items() if name not in in_path},
                bool(declared.get("additionalProperties")),
                _privileges(info),
                "index" if _is_index(info) else str(returns.get("type", "any")),
                list((returns.get("items") or returns).get("properties") or {}),
            )
        yield from _operations(node.get("children") or [])


def _is_index(info: Mapping[str, Any]) -> bool:
    """It only names the paths below it."""
    returns = info.get("returns") or {}
    fields = (returns.get("items") or {}).get("properties") or {}
    links = [link.get("href") for link in returns.get("links") or []]
    return links in (["{subdir}"], ["{name}"]) and set(fields) <= {"subdir"} and "ndex" in str(info.get("description"))


def _parameters(properties: Mapping[str, Any] | None) -> dict[str, Parameter]:
    return {name: _parameter(rule) for name, rule in (properties or {}).items()}


def _parameter(rule: Mapping[str, Any]) -> Parameter:
    if "alias" in rule:
        return Parameter(type="alias")
    value = rule.get("items") or rule
    format = value.get("format") or ""
    return Parameter(
        type=str(rule.get("type", "any")),
        about=_text(rule.get("description")),
        # One that only some types of the object need is left for Proxmox to demand.
        required=not int(rule.get("optional") or 0) and not {"instance-types", "oneOf"} & rule.keys(),
        default=_text(rule.get("default")),
        enum=[str(choice) for choice in value.get("enum") or []],
        minimum=None if value.get("minimum") is None else float(value["minimum"]),
        maximum=None if value.get("maximum") is None else float(value["maximum"]),
        max_length=None if value.get("maxLength") is None else int(value["maxLength"]),
        pattern=_text(value.get("pattern")),
        format=format if isinstance(format, str) else "",
        keys={} if isinstance(format, str) else _parameters(format),
    )


def _privileges(info: Mapping[str, Any]) -> str:
    rule = info.get("permissions")
    if rule is None:
        return "root@pam only, and no token"
    parts = [_check(rule["check"]) if "check" in rule else "", _text(rule.get("description"))]
    no_token = "" if info.get("allowtoken", 1) else "; not with a token"
    return (". ".join(filter(None, parts)) or "any user") + no_token


def _check(check: list[Any]) -> str:
    kind, *rest = check
    if kind in ("and", "or"):
        return f" {kind} ".join(f"({_check(each)})" for each in rest)
    if kind == "perm":
        return f"{(' or ' if 'any' in rest[2:] else ' and ').join(rest[1])} on {rest[0]}"
    return " ".join([kind, *(" or ".join(each) if isinstance(each, list) else str(each) for each in rest)])


def _text(value: object) -> str:
    return "" if value is None else " ".join(str(value).split())
