"""The cluster at a glance."""

import hashlib
from collections.abc import Iterator
from typing import Any

from .. import ha_manager
from ..call import Call
from ..endpoints import route
from ..errors import bad_param
from ..formats import VMID
from ..params import choice
from ..privileges import needs
from ..state.nodes import Node
from ..statistics import has_samples, node_sample, reported_sample

Row = dict[str, Any]


def _node_row(call: Call, node: Node) -> Row:
    status = "offline"
    if node.online:
        status = "online" if node.reports else "unknown"
    row: Row = {"id": f"node/{node.name}", "type": "node", "node": node.name, "status": status}
    if has_samples(call.sim, node):
        row["level"] = ""
        if call.rights.has(f"/nodes/{node.name}", "Sys.Audit"):
            row |= {key: value for key, value in node_sample(call.sim, node).items() if node.online or "max" in key}
    return row


def _node_rows(call: Call) -> Iterator[Row]:
    for name, node in call.sim.nodes.items():
        under_ha = {"hastate": ha_manager.believed_node_state(call.sim, name)} if call.sim.ha.has_manager else {}
        yield _node_row(call, node) | {"cgroup-mode": 2} | under_ha


def _guest_rows(call: Call) -> Iterator[Row]:
    sim = call.sim
    pools = {vmid: name for name in _visible_pools(call) for vmid in sim.pools[name].vms}
    for vmid, guest in sorted(sim.guests.items()):
        if call.rights.has(f"/vms/{vmid}", "VM.Audit"):
            row = {"id": f"{guest.kind}/{vmid}", "type": guest.kind, "vmid": vmid, "node": guest.node}
            row |= reported_sample(sim, guest) | {
                key: guest.config[key] for key in ("tags", "lock") if key in guest.config
            }
            if vmid in pools:
                row["pool"] = pools[vmid]
            if resource := sim.ha.resources.get(guest.sid):
                row["hastate"] = ha_manager.crm_state(sim, resource) or resource.state
            yield row


def _visible_pools(call: Call) -> list[str]:
    return [name for name in call.sim.pools if call.rights.has(f"/pool/{name}", "Pool.Audit")]


def _pool_rows(call: Call, guests: list[Row]) -> Iterator[Row]:
    for name in _visible_pools(call):
        row: Row = {"id": f"/pool/{name}", "type": "pool", "pool": name}
        if running := [guest for guest in guests if guest.get("pool") == name and guest.get("uptime")]:
            row |= {key: sum(guest[key] for guest in running) for key in ("mem", "maxmem", "maxcpu")}
            row["cpu"] = sum(guest["cpu"] * guest["maxcpu"] for guest in running) / row["maxcpu"]
            row["uptime"] = max(guest["uptime"] for guest in running)
        yield row


def _storage_rows(call: Call) -> Iterator[Row]:
    for name, storage in call.sim.storages.items():
        shared_use = storage.used(call.local_node) if storage.shared else None
        for node in call.sim.nodes.values():
            if storage.available_on(node.name) and call.rights.has(f"/storage/{name}", "Datastore.Audit"):
                row: Row = {"id": f"storage/{node.name}/{name}", "type": "storage", "storage": name, "node": node.name}
                row |= {"plugintype": storage.type, "content": ",".join(storage.content), "shared": int(storage.shared)}
                if storage.active_on(node.name) and has_samples(call.sim, node):
                    used = storage.used(node.name) if shared_use is None else shared_use
                    yield row | {"status": "available", "disk": used, "maxdisk": storage.total}
                else:
                    yield row | {"status": "unknown"}


def _zone_rows(call: Call) -> Iterator[Row]:
    zone = "localnetwork"
    for node in call.sim.nodes if call.rights.has(f"/sdn/zones/{zone}", "SDN.Audit") else ():
        row = {"id": f"sdn/{node}/{zone}", "type": "sdn", "sdn": zone}
        if call.sim.version >= 9:
            row = {"id": f"network/{node}/zone/{zone}", "type": "network", "network": zone, "network-type": "zone"}
        yield row | {"node": node, "status": "ok"}


@route(
    "GET",
    "/cluster/resources",
    "List guests, nodes, storages and pools with their latest statistics.",
    "all",
    {"type": choice("vm storage node sdn", "Only this kind.")},
    returns="array",
    cacheable=True,
)
def resources(call: Call) -> list[Row]:
    wanted = call.get("type")
    guests = list(_guest_rows(call)) if wanted in (None, "vm") else []
    return [
        *(_pool_rows(call, guests) if wanted is None else ()),
        *guests,
        *(_node_rows(call) if wanted in (None, "node") else ()),
        *(_storage_rows(call) if wanted in (None, "storage") else ()),
        *(_zone_rows(call) if wanted in (None, "sdn") else ()),
    ]


@route("GET", "/nodes", "List the nodes.", "all", returns="array", cacheable=True)
def nodes(call: Call) -> list[Row]:
    return [
        _node_row(call, node) | {"ssl_fingerprint": hashlib.sha256(name.encode()).digest().hex(":").upper()}
        for name, node in call.sim.nodes.items()
    ]


@route(
    "GET",
    "/cluster/status",
    "Tell which nodes are members, and whether they have quorum.",
    needs("/", "Sys.Audit"),
    returns="array",
)
def status(call: Call) -> list[Row]:
    sim = call.sim
    rows: list[Row] = [
        {
            "id": f"node/{node.name}",
            "type": "node",
            "name": node.name,
            "nodeid": number if sim.name else 0,
            "ip": node.ip,
            "online": int(node.online),
            "local": int(node.name == call.local_node),
            "level": "",
        }
        for number, node in enumerate(sim.nodes.values(), 1)
    ]
    if not sim.name:
        return rows
    size = len(sim.nodes)
    cluster = {"id": "cluster", "type": "cluster", "name": sim.name, "nodes": size, "version": size}
    return [cluster | {"quorate": int(sim.has_quorum)}, *rows]


@route(
    "GET",
    "/cluster/nextid",
    "Find a free guest ID, or test one. Nothing is reserved.",
    "all",
    {"vmid": VMID},
    returns="integer",
)
def next_id(call: Call) -> str:
    if call.get("vmid") in call.sim.guests:
        raise bad_param("vmid", f"VM {call['vmid']} already exists")
    return str(call.get("vmid") or call.sim.next_vmid())
