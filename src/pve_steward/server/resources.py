"""MCP resources. Each is a tool's answer, so the caller's grant and scope hold for it too."""

import re
from typing import Any
from urllib.parse import quote, unquote

from mcp.shared.exceptions import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from pve_steward.errors import shorten
from pve_steward.gate.callers import Session
from pve_steward.server import dashboard
from pve_steward.toolkit.dashboard import DASHBOARD_URI
from pve_steward.toolkit.selection import Offer
from pve_steward.toolkit.toolbox import Json, Toolbox

JSON = "application/json"
URI = re.compile(r"pve://(?P<target>[^/]+)/(?:topology|guests/(?P<guest>[^/]+))")
NOT_FOUND_BEFORE_2026 = -32002
DASHBOARD = {"uri": DASHBOARD_URI, "mimeType": dashboard.MIME_TYPE, "_meta": {"ui": {"prefersBorder": True}}}


def resources(offer: Offer) -> list[Json]:
    """Guests are left to the template: hosts list resources at start, which must not wait for a cluster."""
    topologies = [
        {
            "uri": f"pve://{quote(target, safe='')}/topology",
            "name": f"{target}-topology",
            "title": f"Topology of {target}",
            "description": "Version, quorum, nodes, storage, pools and HA rules.",
            "mimeType": JSON,
        }
        for target in offer.targets
        if "describe_cluster" in offer.usable
    ]
    about = "Draws topology, health, backups and metrics in hosts with MCP Apps."
    return [*topologies, DASHBOARD | {"name": "dashboard", "title": "Dashboard", "description": about}]


def guest_templates(offer: Offer) -> dict[str, str]:
    """Each URI template, and its cluster."""
    targets = offer.targets if "get_guest" in offer.usable else ()
    return {f"pve://{quote(target, safe='')}/guests/{{guest}}": target for target in targets}


def templates(offer: Offer) -> list[Json]:
    return [
        {
            "uriTemplate": template,
            "name": f"{target}-guest",
            "title": f"A guest of {target}",
            "description": "Status and config of a VM or container, by ID or name.",
            "mimeType": JSON,
        }
        for template, target in guest_templates(offer).items()
    ]


def on_target(offer: Offer, target: str) -> dict[str, Any]:
    """Tools take `target` only where there are several."""
    return {"target": target} if len(offer.targets) > 1 else {}


async def read_resource(toolbox: Toolbox, session: Session, uri: str, *, modern: bool) -> Json:
    if uri == DASHBOARD_URI:
        return DASHBOARD | {"text": dashboard.page()}
    offer, found = toolbox.offer(session.caller), URI.fullmatch(uri)
    missing = INVALID_PARAMS if modern else NOT_FOUND_BEFORE_2026
    if not found or unquote(found["target"]) not in offer.targets:
        raise MCPError(missing, f"No resource {shorten(uri)!r}. List the resources and their templates.", {"uri": uri})
    arguments = on_target(offer, unquote(found["target"]))
    if found["guest"]:
        result = await toolbox.call("get_guest", arguments | {"guest": unquote(found["guest"])}, session)
    else:
        result = await toolbox.call("describe_cluster", arguments, session)
    if error := result.get("error"):
        codes = {"not_found": missing, "access_denied": missing, "ambiguous": INVALID_PARAMS}
        raise MCPError(codes.get(error["code"], INTERNAL_ERROR), f"{error['message']} {error['next']}", {"uri": uri})
    return {"uri": uri, "mimeType": JSON, "text": toolbox.render(result)}
