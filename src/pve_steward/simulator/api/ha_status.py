"""What HA's managers are doing, and disarming them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from .. import ha_manager
from ..call import Call
from ..cluster import Cluster
from ..endpoints import route
from ..params import choice
from ..state.ha import HaResource
from .ha import READ, WRITE

Row = dict[str, Any]


def _resources(sim: Cluster) -> list[HaResource]:
    return [each for _, each in sorted(sim.ha.resources.items()) if each.vmid in sim.guests]


def _node_of(sim: Cluster, resource: HaResource) -> str:
    return resource.moving_from or sim.guests[resource.vmid].node


def _last_round(sim: Cluster) -> int:
    return int(sim.ha.round_due_since or sim.clock.now())


def _date(sim: Cluster, timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp, sim.zone).ctime()


def _disarming(sim: Cluster) -> str:
    return "disarmed" if sim.ha.disarmed else "disarming"


def _local_manager(sim: Cluster, node: str) -> Row:
    mode, is_busy = "active", any(_node_of(sim, each) == node for each in _resources(sim))
    state = "active" if is_busy else "wait_for_agent_lock"
    if sim.ha.disarmed:
        mode, state = "disarm", "wait_for_agent_lock"
    elif node in sim.ha.maintenance:
        mode = state = "maintenance"
    seen = int(sim.nodes[node].offline_since or sim.clock.now())
    return {"mode": mode, "state": state, "timestamp": seen, "results": {}}


def _master_row(sim: Cluster, node: str) -> Row:
    seen = _last_round(sim)
    text = f"{node} (active, {_date(sim, seen)})"
    if sim.ha.disarm_mode:
        text += f" - {_disarming(sim)}, resource mode: {sim.ha.disarm_mode}"
    return {"id": "master", "type": "master", "node": node, "timestamp": seen, "status": text}


def _fencing_row(sim: Cluster, node: str) -> Row:
    row = {"id": "fencing", "type": "fencing", "node": node}
    if mode := sim.ha.disarm_mode:
        watchdog = "released" if sim.ha.disarmed else "active"
        text = f"{_disarming(sim)}, resource mode: {mode} (CRM watchdog {watchdog})"
        return row | {"armed-state": _disarming(sim), "resource_mode": mode, "status": text}
    state, watchdog = ("armed", "active") if sim.ha.has_manager else ("standby", "standby")
    return row | {"armed-state": state, "status": f"{state} (CRM watchdog {watchdog})"}


def _lrm_row(sim: Cluster, node: str) -> Row:
    manager, is_alive = _local_manager(sim, node), ha_manager.seems_alive(sim, node)
    is_idle = manager["state"] == "wait_for_agent_lock"
    if manager["mode"] != "active":
        words = [f"{manager['mode']} mode"]
    elif is_alive:
        words = ["idle" if is_idle else "active"]
    else:
        words = ["old timestamp - dead?"]
    if sim.version >= 9:
        resting = "released" if manager["mode"] == "disarm" else "standby"
        words.append(f"watchdog {'active' if is_alive and not is_idle else resting}")
    text = f"{node} ({', '.join(words)}, {_date(sim, manager['timestamp'])})"
    return {"id": f"lrm:{node}", "type": "lrm", "node": node, "timestamp": manager["timestamp"], "status": text}


def _service_rows(sim: Cluster) -> Iterator[Row]:
    defaults = {"max_restart": 1, "max_relocate": 1} | ({"failback": 1} if sim.version >= 9 else {})
    for resource in _resources(sim):
        node, state = _node_of(sim, resource), ha_manager.shown_state(sim, resource)
        row = {"id": f"service:{resource.sid}", "type": "service", "sid": resource.sid, "node": node}
        row |= {"state": state, "request_state": resource.state, "status": f"{resource.sid} ({node}, {state})"}
        if crm_state := ha_manager.crm_state(sim, resource):
            row["crm_state"] = crm_state
        yield row | defaults | resource.options


@route("GET", "/cluster/ha/status/current", "Read the state of HA's managers and guests.", READ, returns="array")
def status(call: Call) -> list[Row]:
    sim, here = call.sim, call.local_node
    quorum = "OK" if sim.has_quorum else f"No quorum on node '{here}'!"
    rows = [{"id": "quorum", "type": "quorum", "node": here, "quorate": int(sim.has_quorum), "status": quorum}]
    if sim.ha.has_manager:
        rows.append(_master_row(sim, sim.ha.master or here))
    if sim.version >= 9:
        rows.append(_fencing_row(sim, sim.ha.master or here))
    if sim.ha.has_manager:
        rows += [_lrm_row(sim, node) for node in sim.nodes]
    return [*rows, *_service_rows(sim)]


def _service_status(sim: Cluster, resource: HaResource) -> Row:
    state = ha_manager.crm_state(sim, resource)
    row: Row = {"node": _node_of(sim, resource), "state": state, "uid": f"{resource.sid}-{state}"}
    if ha_manager.shown_state(sim, resource) == "started":
        row["running"] = 1
    if resource.returns_to:
        row["maintenance_node"] = resource.returns_to
    return row


@route("GET", "/cluster/ha/status/manager_status", "Read the managers' own records.", READ, returns="object")
def manager_status(call: Call) -> Row:
    sim = call.sim
    answer: Row = {"manager_status": {}, "quorum": {"node": call.local_node, "quorate": str(int(sim.has_quorum))}}
    if not sim.ha.has_manager:
        return answer
    services = {each.sid: _service_status(sim, each) for each in _resources(sim) if ha_manager.crm_state(sim, each)}
    master: Row = {
        "master_node": sim.ha.master or call.local_node,
        "timestamp": _last_round(sim),
        "service_status": services,
    }
    master["node_status"] = {node: ha_manager.believed_node_state(sim, node) for node in sim.nodes}
    if sim.ha.maintenance:
        master["node_request"] = {node: {"maintenance": 1} for node in sorted(sim.ha.maintenance)}
    if sim.ha.disarm_mode:
        master["disarm"] = {"mode": sim.ha.disarm_mode, "state": _disarming(sim)}
    local = {node: _local_manager(sim, node) for node in sim.nodes}
    for sid, service in services.items():
        local[service["node"]]["results"][service["uid"]] = {"sid": sid, "state": service["state"], "exit_code": 0}
    return answer | {"manager_status": master, "lrm_status": local}


@route(
    "POST",
    "/cluster/ha/status/disarm-ha",
    "Turn fencing off on all nodes.",
    WRITE,
    {"resource-mode": choice("freeze ignore", "Keep the guests as they are, or let go of them.", required=True)},
    versions=(9,),
)
def disarm(call: Call) -> None:
    call.sim.check_quorum("domain-ha")
    call.sim.ha.arming_commands.append(call["resource-mode"])


@route("POST", "/cluster/ha/status/arm-ha", "Turn fencing on again.", WRITE, versions=(9,))
def arm(call: Call) -> None:
    call.sim.check_quorum("domain-ha")
    call.sim.ha.arming_commands.append(None)
