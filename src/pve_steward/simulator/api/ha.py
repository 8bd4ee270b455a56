"""HA resources."""

from typing import Any

from .. import ha_manager
from ..call import Call
from ..editing import check_digest, digest_of, edited
from ..endpoints import route
from ..errors import ApiError
from ..formats import DELETE, DIGEST, NODE, pattern_format
from ..params import Params, boolean, choice, integer, required, string
from ..privileges import needs
from ..state.ha import HaResource

READ, WRITE = needs("/", "Sys.Audit"), needs("/", "Sys.Console")
MIGRATED = "ha groups have been migrated to rules"
COMMENT = string("Notes.", max_length=4096)

pattern_format("pve-ha-resource-or-vm-id", r"((vm|ct):)?\d+", "value does not look like a valid ha resource")

_SID: Params = {"sid": string("vm:100, ct:101 or just the ID.", required=True, format="pve-ha-resource-or-vm-id")}
_TYPE = choice("ct vm", "Kind of guest.")
_OPTIONS: Params = {
    "comment": COMMENT,
    "group": string("HA group.", format="pve-configid"),
    "failback": boolean("Move back when a preferred node returns.", versions=(9,)),
    "max_relocate": integer("Other nodes to try when it fails to start.", minimum=0),
    "max_restart": integer("Further tries on one node when it fails to start.", minimum=0),
}
_STATE: Params = {"state": choice("started stopped enabled disabled ignored", "What HA is to maintain.")}


def groups_migrated(call: Call) -> bool:
    return call.sim.version >= 9 and not call.sim.ha.groups


def _sid(call: Call) -> str:
    if not call["sid"].isdigit():
        return str(call["sid"])
    if int(call["sid"]) not in call.sim.guests:
        raise ApiError(f"unable to detect SID from VMID - VM/CT {call['sid']} does not exist")
    return call.sim.guests[int(call["sid"])].sid


def _resource(call: Call, prefix: str = "") -> HaResource:
    if (sid := _sid(call)) not in call.sim.ha.resources:
        raise ApiError(f"{prefix}no such resource '{sid}'")
    return call.sim.ha.resources[sid]


def _settings(call: Call) -> dict[str, dict[str, Any]]:
    resources = call.sim.ha.resources
    return {sid: {"sid": sid, "type": sid[:2], "state": each.state} | each.options for sid, each in resources.items()}


def _rows(call: Call) -> dict[str, dict[str, Any]]:
    settings = _settings(call)
    digest = digest_of(settings)
    return {sid: row | {"digest": digest} for sid, row in settings.items()}


def _configure(call: Call, resource: HaResource, prefix: str) -> None:
    call.sim.check_quorum("domain-ha", prefix)
    if group := call.get("group"):
        if groups_migrated(call):
            raise ApiError(f"invalid parameter 'group': {MIGRATED}")
        if group not in call.sim.ha.groups:
            raise ApiError(f"{prefix}HA group '{group}' does not exist")
    resource.state = call.get("state", resource.state).replace("enabled", "started")
    resource.options = edited(call, resource.options, _OPTIONS)


@route("GET", "/cluster/ha/resources", "List the guests under HA.", READ, {"type": _TYPE}, returns="array")
def list_resources(call: Call) -> list[dict[str, Any]]:
    return [row for row in _rows(call).values() if call.get("type", row["type"]) == row["type"]]


@route("GET", "/cluster/ha/resources/{sid}", "Read a guest's HA settings.", READ, _SID, returns="object")
def read_resource(call: Call) -> dict[str, Any]:
    return _rows(call)[_resource(call).sid]


@route("POST", "/cluster/ha/resources", "Put a guest under HA.", WRITE, {**_SID, **_OPTIONS, **_STATE, "type": _TYPE})
def add_resource(call: Call) -> None:
    resource = HaResource(_sid(call), queued=True)
    if resource.vmid not in call.sim.guests:
        raise ApiError(f"resource '{resource.sid}' does not exist in cluster")
    if resource.sid in call.sim.ha.resources:
        raise ApiError(f"create resource failed: resource ID '{resource.sid}' already defined")
    _configure(call, resource, "create resource failed: ")
    call.sim.ha.resources[resource.sid] = resource


@route(
    "PUT",
    "/cluster/ha/resources/{sid}",
    "Change a guest's HA settings.",
    WRITE,
    {**_SID, **_OPTIONS, **_STATE, "delete": DELETE, "digest": DIGEST},
)
def update_resource(call: Call) -> None:
    prefix = "update resource failed: "
    resource = _resource(call, prefix)
    if call.get("state") != "disabled":
        ha_manager.check_not_failed(resource)
    check_digest(call, _settings(call))
    _configure(call, resource, prefix)
    resource.error, resource.failed_starts = False, 0


@route("DELETE", "/cluster/ha/resources/{sid}", "Take a guest out of HA. It keeps running.", WRITE, _SID)
def remove_resource(call: Call) -> None:
    if (sid := _sid(call)) not in call.sim.ha.resources:
        raise ApiError(f"cannot delete service '{sid}', not HA managed!")
    call.sim.check_quorum("domain-ha", "delete resource failed: ")
    call.sim.ha.forget(sid)


@route(
    "POST",
    "/cluster/ha/resources/{sid}/migrate",
    "Ask HA to move a guest.",
    WRITE,
    {**_SID, "node": required(NODE)},
    returns="object",
)
def move_resource(call: Call) -> dict[str, Any] | None:
    resource, node = _resource(call), call["node"]
    if node not in call.sim.nodes:
        raise ApiError(f"no such cluster node '{node}'")
    ha_manager.check_not_failed(resource)
    answer = {"sid": resource.sid, "requested-node": node}
    if blockers := ha_manager.blockers(call.sim, resource, node):
        return answer | {"blocking-resources": blockers}
    ha_manager.request_move(call.sim, resource, node)
    return answer if call.sim.version >= 9 else None
