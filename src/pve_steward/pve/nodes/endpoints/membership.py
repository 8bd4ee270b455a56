"""Which nodes make up the cluster."""

from typing import Any

from pve_steward.pve.guests.losses import power
from pve_steward.pve.review.endpoint import Endpoint, LossCheck, Shows
from pve_steward.pve.review.loss import MAY_STOP_GUESTS


def _member_is_about(row: dict[str, Any]) -> dict[str, Any]:
    return {} if row.get("type") == "cluster" else {"node": row.get("name", "?")}


STATUS = Endpoint(["GET /cluster/status"], shows=Shows.ROWS, row_is_about=_member_is_about, tool="describe_cluster")
MEMBERS = Endpoint(["GET /cluster/config/nodes"], shows=Shows.ROWS, row_is_about=_member_is_about)
COROSYNC = Endpoint(
    ["GET /cluster/config", "GET /cluster/config/join", "GET /cluster/config/qdevice", "GET /cluster/config/totem"],
    shows=Shows.OTHER_NODES,
)
JOIN_VERSION = Endpoint(["GET /cluster/config/apiversion"], shows=Shows.ONLY_WHAT_IS_ASKED)
CREATE_OR_JOIN = Endpoint(["POST /cluster/config", "POST /cluster/config/join"], starts_task=True)
REMOVE_NODE = Endpoint(["DELETE /cluster/config/nodes/{node}"], losses=[LossCheck(power.node_removal, MAY_STOP_GUESTS)])
