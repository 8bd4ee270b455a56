"""Completes the names in resource templates and prompts, from what the caller's tools show."""

from collections import Counter

from mcp_types import CompleteRequestParams, ResourceTemplateReference

from pve_steward.gate.callers import Session
from pve_steward.server.prompts import offered_prompts
from pve_steward.server.resources import guest_templates, on_target
from pve_steward.toolkit.results import with_row_objects
from pve_steward.toolkit.toolbox import Json, Toolbox

MOST_VALUES = 100
TOPOLOGY_TABLES = {"node": "nodes", "storage": "storage"}


async def complete(toolbox: Toolbox, session: Session, params: CompleteRequestParams) -> Json:
    typed = params.argument.value.strip().lower()
    matches = [name for name in dict.fromkeys(await _candidates(toolbox, session, params)) if typed in name.lower()]
    matches.sort(key=lambda name: not name.lower().startswith(typed))
    return {"values": matches[:MOST_VALUES], "total": len(matches), "hasMore": len(matches) > MOST_VALUES}


async def _candidates(toolbox: Toolbox, session: Session, params: CompleteRequestParams) -> list[str]:
    offer, argument = toolbox.offer(session.caller), params.argument.name

    async def read(tool: str, arguments: Json) -> Json:
        # Asking for a tool that is not granted would put a refusal in the audit trail at each keystroke.
        return await toolbox.call(tool, arguments, session, bounded=False) if tool in offer.usable else {}

    if isinstance(params.ref, ResourceTemplateReference):
        target = guest_templates(offer).get(params.ref.uri)
        if target is None or argument != "guest":
            return []
        rows = (await read("list_guests", on_target(offer, target) | {"fields": ["id", "name"]})).get("rows", [])
        return _guest_references([(str(row[-2]), row[-1]) for row in rows], params.argument.value.strip())
    prompt = offered_prompts(offer).get(params.ref.name)
    if prompt and argument == "target":
        return list(offer.targets)
    if not prompt or argument not in prompt.arguments:
        return []
    target = ((params.context and params.context.arguments) or {}).get("target")
    result = with_row_objects(await read("describe_cluster", on_target(offer, target) if target else {}))
    clusters = result["clusters"].values() if "clusters" in result else [result]
    return [row[argument] for cluster in clusters for row in cluster.get(TOPOLOGY_TABLES[argument], [])]


def _guest_references(guests: list[tuple[str, str | None]], typed: str) -> list[str]:
    """Names, but IDs for whoever types digits and for guests that a name does not single out."""
    uses = Counter((name or "").lower() for _, name in guests)
    names = [name if name and uses[name.lower()] == 1 else vmid for vmid, name in guests]
    return [vmid for vmid, _ in guests] + names if typed.isdecimal() else names
