"""MCP prompts: routine jobs that a person picks from the host's menu."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS

from pve_steward.errors import shorten
from pve_steward.toolkit.selection import Offer
from pve_steward.toolkit.toolbox import Json
from pve_steward.units import one_line


@dataclass(frozen=True)
class Prompt:
    title: str
    description: str
    needs: tuple[str, ...]
    """It is offered only to a caller who may use these tools."""
    text: str
    arguments: Mapping[str, str] = field(default_factory=dict)
    required: tuple[str, ...] = ()


PROMPTS = {
    "health_review": Prompt(
        "Health review",
        "What is wrong, what matters most, and what to do about it. Changes nothing.",
        ("check_health",),
        "Review the health of my Proxmox cluster, and change nothing. Call check_health. For each critical finding, "
        "make the read that it names as next, to find the cause. Then give me the verdict in one line, the findings "
        "from the most urgent down with their evidence and cure, and what could not be checked.",
    ),
    "backup_cleanup": Prompt(
        "Backup clean-up",
        "Find the backups that can go, preview the clean-up, and run it once you agree.",
        ("analyze_backups", "prune_backups"),
        "Help me clean up backups. Call analyze_backups, and tell me for each storage its purpose, how full it is and "
        "how old its backups are. Propose a retention for each, or take the configured one, and preview it with "
        "prune_backups and dry_run. Show me what would go, the space it frees, and any guest that would be left "
        "without a recent backup. Delete only after I agree. Afterwards report the new usage, and name backup jobs "
        "that have no retention.",
        {"storage": "Only this storage; default all"},
    ),
    "node_maintenance": Prompt(
        "Node maintenance",
        "Empty a node, reboot it, and bring its guests back.",
        ("check_health", "list_guests", "migrate_guests"),
        "Prepare a node for maintenance. With check_health, make sure that the cluster keeps quorum without it and "
        "that the other nodes have room. List its guests with list_guests, and keep that list. Preview their move "
        "with migrate_guests and dry_run, and tell me which move live, which restart and which cannot move. Move "
        "them once I agree, and check that none still runs there. Ask me again before power_node reboots the node. "
        "When it is back and healthy, offer to return the guests.",
        {"node": "The node to empty"},
        required=("node",),
    ),
}


def offered_prompts(offer: Offer) -> dict[str, Prompt]:
    return {name: prompt for name, prompt in PROMPTS.items() if set(prompt.needs) <= offer.usable.keys()}


def _arguments(prompt: Prompt, offer: Offer) -> dict[str, str]:
    return {**prompt.arguments, **({"target": "The cluster"} if len(offer.targets) > 1 else {})}


def prompts(offer: Offer) -> list[Json]:
    return [
        {
            "name": name,
            "title": prompt.title,
            "description": prompt.description,
            "arguments": [
                {"name": argument, "description": about, "required": argument in prompt.required}
                for argument, about in _arguments(prompt, offer).items()
            ],
        }
        for name, prompt in offered_prompts(offer).items()
    ]


def fill_prompt(offer: Offer, name: str, arguments: Mapping[str, str]) -> Json:
    offered = offered_prompts(offer)
    if name not in offered:
        raise MCPError(INVALID_PARAMS, f"No prompt {shorten(name)!r}. Yours: {', '.join(offered) or 'none'}.")
    prompt, known = offered[name], _arguments(offered[name], offer)
    given = {argument: shorten(one_line(value), 80) for argument, value in arguments.items() if one_line(value)}
    if not set(prompt.required) <= given.keys() <= known.keys():
        takes = [f"{argument}{'' if argument in prompt.required else ' (optional)'}" for argument in known]
        raise MCPError(INVALID_PARAMS, f"{name} takes {', '.join(takes) or 'no arguments'}.")
    subject = "".join(f" The {argument} is {json.dumps(value)}." for argument, value in given.items())
    message = {"role": "user", "content": {"type": "text", "text": prompt.text + subject}}
    return {"description": prompt.description, "messages": [message]}
