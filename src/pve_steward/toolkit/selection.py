"""Which tools a caller may use, and which of them are listed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pve_steward.config.settings import ACCESS_ORDER, Access, Grant, Settings, lowest_access
from pve_steward.config.typed import bad_config
from pve_steward.errors import did_you_mean
from pve_steward.gate.access import access_needed
from pve_steward.toolkit.registry import Tool

COMPACT = ("search_api", "run_script", "get_job", "apply_plan")


@dataclass(frozen=True)
class Offer:
    access: Access
    """The most that the caller has on any cluster."""
    targets: tuple[str, ...]
    usable: dict[str, Tool]
    listed: dict[str, Tool]


def offer_for(catalogue: Mapping[str, Tool], settings: Settings, grant: Grant) -> Offer:
    targets = {name: each for name, each in settings.targets.items() if grant.targets is None or name in grant.targets}
    levels: list[Access] = [target.access for target in targets.values()]
    most: Access = max(levels, key=ACCESS_ORDER.index) if levels else "full"
    access = lowest_access(settings.access, grant.access, most)
    has_commands = any(target.commands for target in targets.values())
    picked = pick(catalogue, settings.tools) & pick(catalogue, grant.tools)
    usable = {
        name: tool
        for name, tool in catalogue.items()
        if name in picked
        and (not tool.is_change or access in (access_needed(tool.risks[0]), "full"))
        and (tool.toolset != "commands" or has_commands)
    }
    is_compact = any("compact" in (choice or ()) for choice in (settings.tools, grant.tools))
    named = {*COMPACT, *(settings.tools or ()), *(grant.tools or ())}
    listed = {name: tool for name, tool in usable.items() if not is_compact or name in named or tool.toolset in named}
    return Offer(access, tuple(targets), usable, listed)


def pick(catalogue: Mapping[str, Tool], choice: Sequence[str] | None) -> set[str]:
    """Toolsets and tools by name, less those with a leading `-`. With exclusions alone, the rest stays."""
    if choice is None:
        return set(catalogue)
    groups = {name: {name} for name in catalogue} | {"compact": set(catalogue)}
    for tool in catalogue.values():
        groups.setdefault(tool.toolset, set()).add(tool.name)
    for word in choice:
        if (name := word.removeprefix("-")) not in groups:
            raise bad_config(f"`tools` names no tool or toolset '{name}'.{did_you_mean(name, groups)}", "Mend `tools`.")
    included = [groups[word] for word in choice if not word.startswith("-")]
    excluded = [groups[word[1:]] for word in choice if word.startswith("-")]
    start = set(catalogue) if excluded and not included else groups["always"].union(*included)
    return start.difference(*excluded)
