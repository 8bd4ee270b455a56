"""Staging and listing the SDN's zones and VNets, and a VNet's firewall rules."""

from typing import Any

from ..call import Call
from ..editing import locked
from ..endpoints import route
from ..errors import ApiError
from ..params import boolean, choice, integer, required, string
from ..privileges import needs
from .firewall import declare_rules

_NAME = string("A name of up to eight characters.", pattern=r"[a-zA-Z][a-zA-Z0-9]{1,7}", required=True)
_STATE = {"running": boolean("Show what is applied."), "pending": boolean("Show what differs from that.")}
_ZONE = {"zone": _NAME, "type": required(choice("simple vlan qinq vxlan evpn")), "bridge": string("Its bridge.")}
_VNET = {"vnet": _NAME, "zone": required(string("Its zone.")), "tag": integer("Its VLAN.", minimum=1)}


def _listed(call: Call, by_acl_path: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    if call.get("running"):
        return []
    state = {"state": "new"} if call.get("pending") else {}
    return [
        row | state
        for path, row in by_acl_path.items()
        if call.rights.has(path, "SDN.Audit", "SDN.Allocate", any_of=True)
    ]


@route("GET", "/cluster/sdn/zones", "List SDN zones.", "all", _STATE, returns="array")
def zones(call: Call) -> list[dict[str, Any]]:
    return _listed(call, {f"/sdn/zones/{name}": zone for name, zone in call.sim.sdn.zones.items()})


@route("GET", "/cluster/sdn/vnets", "List VNets.", "all", _STATE, returns="array")
def vnets(call: Call) -> list[dict[str, Any]]:
    return _listed(call, {f"/sdn/zones/{vnet['zone']}/{name}": vnet for name, vnet in call.sim.sdn.vnets.items()})


@route("POST", "/cluster/sdn/zones", "Stage a new SDN zone.", needs("/sdn/zones", "SDN.Allocate"), _ZONE)
def create_zone(call: Call) -> None:
    with locked(call, "sdn", "create sdn zone object failed"):
        if call["zone"] in call.sim.sdn.zones:
            raise ApiError(f"sdn zone object ID '{call['zone']}' already defined")
        call.sim.sdn.zones[call["zone"]] = dict(call.params)


@route("POST", "/cluster/sdn/vnets", "Stage a new VNet.", needs("/sdn/zones/{zone}", "SDN.Allocate"), _VNET)
def create_vnet(call: Call) -> None:
    with locked(call, "sdn", "create sdn vnet object failed"):
        if call["vnet"] in call.sim.sdn.vnets:
            raise ApiError(f"sdn vnet object ID '{call['vnet']}' already defined")
        if call["zone"] not in call.sim.sdn.zones:
            raise ApiError("cannot lookup undefined type!")
        call.sim.sdn.vnets[call["vnet"]] = {"type": "vnet", **call.params}


# Proxmox asks for these on the VNet's own path, which a right on all zones includes.
_READ, _WRITE = needs("/sdn/zones", "SDN.Audit"), needs("/sdn/zones", "SDN.Allocate")
declare_rules("/cluster/sdn/vnets/{vnet}/firewall/rules", "a VNet's", _READ, _WRITE)
