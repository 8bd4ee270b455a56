"""What read_api and write_api share: real node names, and a read that is within scope and holds no secret."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pve_steward.errors import StewardError, invalid
from pve_steward.pve.client.secrets import redact_answer
from pve_steward.pve.inventory.reads import Inventory, Node
from pve_steward.pve.inventory.view import Cluster, node_offline
from pve_steward.pve.nodes.endpoints.power import WAKE
from pve_steward.pve.raw.scope import ReadScope
from pve_steward.pve.review.endpoint import endpoint_at, endpoints_at
from pve_steward.pve.review.risk import is_read, refusal
from pve_steward.toolkit.arguments import about
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Envelope, recover_utf8
from pve_steward.wire.secrets import redact_text

Params = Annotated[dict[str, Any], about("Its parameters")]

NODE_PARAMETERS = ("node", "check-node", "node-list", "target_node")
WIDE_PATH = re.compile(r"/(content|prunebackups|resources|tasks|log|syslog|journal|report)\b")
# The fields that tell one row from another, the most telling first.
IDENTITY = tuple(
    "upid volid id sid userid groupid roleid tokenid poolid realm vmid storage iface vnet zone rule plugin name key "
    "devpath Package pos node n time".split()
)


class Answer(NamedTuple):
    data: Any
    total: int | None = None
    """How many rows Proxmox has, where it pages by itself."""
    changes: str | None = None
    is_filtered: bool = False


def check_supported(method: str, path: str) -> None:
    if reason := refusal(method, path):
        raise StewardError("unsupported", f"Refused: {reason}.", "Use Proxmox's web interface for this.", "no")


async def with_real_nodes(cluster: Cluster, path: str, params: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Proxmox would look any other name up in DNS, and `localhost` hides which node is meant."""
    endpoints = endpoints_at(path)
    target_is_node = any(each.target_is_node for each in endpoints)
    keys = [key for key in params if key in NODE_PARAMETERS or (key == "target" and target_is_node)]
    typed = node_of(path)
    if typed is None and not keys:
        return path, dict(params)
    if cluster.scope.hides_anything:
        known = await cluster.inventory()
    else:
        known = Inventory([], await cluster.api.rows("/nodes", Node), [], [])
    if typed is not None:
        node = known.node(typed)
        if node.is_down and WAKE not in endpoints:
            raise node_offline(node.node)
        path = node.path() + path.removeprefix(f"/nodes/{typed}")
    return path, {**params, **{key: ",".join(known.node(n).node for n in split_list(params[key])) for key in keys}}


async def read_raw(cluster: Cluster, path: str, params: Mapping[str, Any]) -> Answer:
    """The path is normalised, and its nodes are real."""
    check_supported("GET", path)
    if not is_read("GET", path):
        reason = "reads inside a guest or a backup, dumps secrets, or makes the node contact an address"
        raise StewardError("not_a_read", f"This GET {reason}.", 'Use write_api with method "GET".')
    if "download" in params:
        raise invalid("`download` asks for a file, not for JSON.", "Leave it out.")
    method = "POST" if is_read("POST", path) else "GET"
    scope = ReadScope(await cluster.scoped()) if cluster.scope.hides_anything else None
    if scope:
        scope.check(method, path, params)
    if method == "POST":
        guest, _, command = path.rpartition("/agent/")
        envelope = Envelope(await cluster.api.probe_agent(guest, command))
    else:
        envelope = await cluster.api.envelope(path, Any, params)
    failure_in = endpoint_at(method, path).failure_in
    if failure_in and (failure := failure_in(envelope.data)):
        raise StewardError("proxmox_error", redact_text(failure), "Mend the cause that the message names.")
    data = presentable(scope.filter(method, path, envelope.data) if scope else envelope.data, method, path)
    is_filtered = scope is not None and scope.left_out
    changes = envelope.changes and redact_text(envelope.changes)
    return Answer(data, None if is_filtered else envelope.total, changes, is_filtered)


def presentable(answer: Any, method: str, path: str) -> Any:
    """Without its secrets, its mangled text, or the wrapper of a guest agent's answer."""
    endpoint = endpoint_at(method, path)
    if endpoint.wraps_result and isinstance(answer, dict) and list(answer) == ["result"]:
        answer = answer["result"]
    return redact_answer(_as_utf8(answer) if endpoint.has_raw_bytes else answer, path)


def _as_utf8(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_utf8(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_utf8(item) for item in value]
    return recover_utf8(value) if isinstance(value, str) else value
