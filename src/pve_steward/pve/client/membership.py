"""What an answer tells of the node that gave it: its name, and whether it has quorum."""

from msgspec import Struct

from pve_steward.wire.dialect import Read
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.reader import Reader, decode

MEMBERS = "/cluster/status"
HA_STATUS = "/cluster/ha/status/current"
"""Its first row tells of quorum even where HA is not in use, and unlike MEMBERS it needs no worker."""


class _Row(Struct, gc=False):
    type: str = ""
    node: str | None = None
    name: str | None = None
    status: str | None = None
    local: bool = False
    quorate: bool | None = None


def _rows(body: bytes) -> list[_Row]:
    try:
        rows: list[_Row] = decode(body, list[_Row], "").data
    except ProxmoxError:
        return []  # Whoever asked for it reports that.
    return rows


def entry_node_in(path: str, body: bytes) -> str | None:
    if path == MEMBERS:
        return next((row.name for row in _rows(body) if row.local), None)
    if path == HA_STATUS:
        return next((row.node for row in _rows(body) if row.type == "quorum"), None)
    return None


def casts_doubt_on_quorum(path: str, body: bytes) -> bool:
    if path in (MEMBERS, HA_STATUS):
        return any(row.quorate is False for row in _rows(body))
    if path in ("/cluster/resources", "/nodes") and b'"offline"' in body:
        nodes = [row for row in _rows(body) if row.type == "node"]
        return bool(nodes) and 2 * sum(row.status == "offline" for row in nodes) >= len(nodes)
    return False


async def read_quorate(api: Reader) -> bool | None:
    """None if that is not told."""
    try:
        return next((row.quorate for row in await api.rows(HA_STATUS, _Row) if row.type == "quorum"), None)
    except ProxmoxError:
        return None


async def has_quorum(read: Read) -> bool:
    """A token without Sys.Audit is not told, so for it a majority of the nodes has to do."""
    try:
        return not casts_doubt_on_quorum(HA_STATUS, await read(HA_STATUS))
    except ProxmoxError as error:
        if error.code != "permission_denied":
            raise
    return not casts_doubt_on_quorum("/nodes", await read("/nodes"))
