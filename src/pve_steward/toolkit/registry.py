"""A tool is declared once, as a typed function. Its schemas, CLI options, REST route and reference come from that."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from pve_steward.config.settings import Risk
from pve_steward.discovery import import_all
from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS
from pve_steward.gate.kinds import View
from pve_steward.gate.plan import Plan
from pve_steward.toolkit.arguments import Cursor, DryRun, Limit, Sort, WaitSeconds, about
from pve_steward.toolkit.results import Listing

Toolset = Literal["cluster", "guests", "snapshots", "backups", "storage", "api", "commands", "always"]
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Tool:
    """The function takes its target's `View`, a `Call` or both by position, and its arguments by keyword.

    It returns a `Plan` (a change), a `Listing` (a paged list) or a struct. Its docstring is its description.
    """

    function: Callable[..., Awaitable[Any]]
    toolset: Toolset
    title: str
    risks: Sequence[Risk] = ()
    """For a change: the least and the worst that it can be. The gate goes by the requests; this only lists the tool."""
    columns: Sequence[str] = ()
    """For a listing: every column that it can have. Empty if they depend on the answer."""
    paging: Sequence[Literal["sort", "fields"]] = ()
    head: type[msgspec.Struct] | None = None
    answers_per_target: bool = False
    """Without `target`, a struct is returned for each cluster, not for the one that has the object."""
    live: bool = False
    """A read that callers poll, so it never takes a recent answer from the cache."""
    wide: bool | Callable[[Mapping[str, Any]], bool] = False
    """It may read all backups, volumes or logs of a cluster, so its calls take turns."""
    narrowing: Sequence[str] = ()
    """For a change: optional arguments without which it reaches further, so that a blank one is never left out."""
    verbatim: Sequence[str] = ()
    """Objects in which a blank value means something."""
    meta: Mapping[str, Any] = field(default_factory=dict)
    names_unlisted: bool = False
    """Its description names the tools that may be used but are not listed."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def returns(self) -> Any:
        return get_origin(self.signature.return_annotation) or self.signature.return_annotation

    @property
    def is_change(self) -> bool:
        return bool(self.risks)

    @property
    def is_planner(self) -> bool:
        return self.returns is Plan

    @property
    def is_listing(self) -> bool:
        return self.returns is Listing

    @cached_property
    def injected(self) -> list[type]:
        return [each.annotation for each in self.signature.parameters.values() if each.kind != each.KEYWORD_ONLY]

    @property
    def is_per_target(self) -> bool:
        return any(issubclass(kind, View) for kind in self.injected)

    @cached_property
    def own_arguments(self) -> list[inspect.Parameter]:
        return [each for each in self.signature.parameters.values() if each.kind == each.KEYWORD_ONLY]

    def __hash__(self) -> int:
        return hash(self.function)


@cache
def arguments_of(tool: Tool, targets: tuple[str, ...]) -> type[msgspec.Struct]:
    """Its own arguments, and those that the toolbox serves for it."""
    fields: dict[str, tuple[Any, ...]] = {
        each.name: (each.annotation,) if each.default is each.empty else (each.annotation, each.default)
        for each in tool.own_arguments
    }
    added: dict[str, tuple[Any, ...]] = {}
    if tool.is_listing:
        column: Any = Literal[tuple(tool.columns)] if tool.columns else str
        optional = {"sort": Sort, "fields": Annotated[list[column], about("Columns to show")]}
        added = {name: (optional[name] | None, None) for name in tool.paging}  # type: ignore[operator]
        added |= {"limit": (Limit | None, None), "cursor": (Cursor | None, None)}
    if tool.is_planner:
        added = {"dry_run": (DryRun, False), "wait_seconds": (WaitSeconds, DEFAULT_WAIT_SECONDS)}
    if tool.is_per_target and len(targets) > 1:
        target: Any = Annotated[Literal[targets], about("Cluster" if tool.is_change else "Cluster; default all")]
        added["target"] = (target,) if tool.is_change else (target | None, None)
    for name, declaration in added.items():
        fields.setdefault(name, declaration)
    declared: list[Any] = [(name, *declaration) for name, declaration in fields.items()]
    return msgspec.defstruct(tool.name, declared, kw_only=True, forbid_unknown_fields=True)


_DECLARED: dict[str, Tool] = {}


def tool(toolset: Toolset, title: str, **details: Any) -> Callable[[F], F]:
    """`details` are the other fields of `Tool`."""

    def declare(function: F) -> F:
        if earlier := _DECLARED.get(function.__name__):
            raise ValueError(f"{earlier.function.__module__} has already declared the tool {earlier.name}")
        _DECLARED[function.__name__] = Tool(function, toolset, title, **details)
        return function

    return declare


def load_tools(*packages: str) -> dict[str, Tool]:
    """Every tool in a module or folder named `tools` in these packages, in a stable order: by toolset, reads first."""
    for package in packages:
        import_all(package, "tools")
    order = get_args(Toolset)
    tools = sorted(_DECLARED.values(), key=lambda each: (order.index(each.toolset), each.is_change, each.name))
    return {each.name: each for each in tools}
