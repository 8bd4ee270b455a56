"""Tells before anyone approves a plan that the cluster has no quorum."""

from pve_steward.errors import StewardError
from pve_steward.pve.ha.reads import read_ha_status
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.wire.reader import Reader

CONSEQUENCE = "so Proxmox will refuse to start a guest or to change any config."


async def quorum_warnings(api: Reader, whole: Inventory) -> list[str]:
    """No refusal, since a stop, a command or a node's reboot works without quorum."""
    unseen = f"{len(whole.down_nodes)} of {len(whole.nodes)} nodes are out of sight"
    if not whole.down_nodes or 2 * len(whole.down_nodes) < len(whole.nodes):
        return []
    try:
        # A QDevice may hold the quorum. HA's status tells even where HA is unused, and takes none of a node's workers.
        is_lost = any(row.quorate is False for row in await read_ha_status(api))
    except StewardError:
        return [f"The cluster probably has no quorum ({unseen}), {CONSEQUENCE}"]
    return [f"The cluster has no quorum ({unseen}), {CONSEQUENCE}"] if is_lost else []
