"""A node's interfaces. Edits are staged until they are applied."""

import difflib
from dataclasses import replace
from typing import Any

from ..call import Call, Reply
from ..editing import edited, given
from ..endpoints import route
from ..errors import bad_param
from ..formats import DELETE, pattern_format
from ..params import boolean, choice, integer, split_list, string
from ..state.nodes import Interfaces, Node
from ..tasks import Task
from .node_details import AUDIT, MODIFY

pattern_format("pve-iface", r"(?i)[a-z][a-z0-9_]{1,20}([:.]\d+)?", "invalid network interface name '{}'")
pattern_format("CIDRv4", r"\d{1,3}(\.\d{1,3}){3}/\d{1,2}", "value does not look like a valid CIDR network")

_TYPES = "bridge bond eth alias vlan OVSBridge OVSBond OVSPort OVSIntPort"
_IFACE = string("Name of an interface.", format="pve-iface", required=True)
_SETTINGS = {
    "type": choice(f"{_TYPES} unknown", "Kind of interface.", required=True),
    "autostart": boolean("Bring it up at boot."),
    "cidr": string("IPv4 address with prefix length.", format="CIDRv4"),
    "gateway": string("IPv4 default gateway.", format="ipv4"),
    "cidr6": string("IPv6 address with prefix length."),
    "gateway6": string("IPv6 default gateway.", format="ipv6"),
    "mtu": integer("Largest packet.", minimum=1280, maximum=65520),
    "comments": string("Free text."),
    "bridge_ports": string("A bridge's ports.", format="pve-iface-list"),
    "bridge_vlan_aware": boolean("Let a bridge carry VLANs."),
    "bridge_vids": string("The VLANs that a bridge carries."),
    "slaves": string("A bond's ports.", format="pve-iface-list"),
    "bond_mode": choice(
        "balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb", "How a bond works."
    ),
    "vlan-id": integer("A VLAN's number.", minimum=1, maximum=4094),
    "vlan-raw-device": replace(_IFACE, required=False),
}


def _intended(node: Node) -> Interfaces:
    return node.network() if node.staged_interfaces is None else node.staged_interfaces


def _existing(call: Call) -> dict[str, Any]:
    if call["iface"] not in (interfaces := _intended(call.node)):
        raise bad_param("iface", "interface does not exist")
    return interfaces[call["iface"]]


def _row(node: Node, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    row = settings | {"iface": name, "families": ["inet"], "method": "manual", "method6": "manual"}
    if "cidr" in settings:
        row["method"] = "static"
        row["address"], row["netmask"] = settings["cidr"].split("/")
    if settings["type"] == "bridge":
        row |= {"bridge_stp": "off", "bridge_fd": "0"}
    if settings["type"] == "eth":
        row["exists"] = 1
    return row | ({"active": 1} if name in node.network() else {})


def _file(interfaces: Interfaces) -> list[str]:
    lines = []
    for name, settings in interfaces.items():
        lines += [f"auto {name}\n"] if settings.get("autostart") else []
        lines.append(f"iface {name} inet {'static' if 'cidr' in settings else 'manual'}\n")
        for key, value in settings.items():
            if key not in ("type", "autostart"):
                lines.append(f"\t{'address' if key == 'cidr' else key.replace('_', '-')} {value}\n")
        lines.append("\n")
    return lines


def _stage(call: Call, settings: dict[str, Any]) -> None:
    def ports(interface: dict[str, Any]) -> set[str]:
        return set(split_list(interface.get("bridge_ports") or interface.get("slaves")))

    interfaces = _intended(call.node)
    for name, other in interfaces.items():
        if name == call["iface"]:
            continue
        if "gateway" in settings and "gateway" in other:
            raise bad_param("gateway", f"Default gateway already exists on interface '{name}'.")
        if taken := ports(settings) & ports(other):
            key = "bridge_ports" if "bridge_ports" in settings else "slaves"
            raise bad_param(key, f"{min(taken)} is already used on interface '{name}'.")
    call.node.staged_interfaces = interfaces | {call["iface"]: settings}


@route(
    "GET",
    "/nodes/{node}/network",
    "List a node's network interfaces, staged changes included.",
    "all",
    {"type": choice(f"{_TYPES} any_bridge any_local_bridge", "Only interfaces of this kind.")},
    returns="array",
)
def interfaces(call: Call) -> Reply:
    def visible(name: str, type: str) -> bool:
        wanted = call.get("type", type)
        matches = type == wanted or (wanted.startswith("any_") and type in ("bridge", "OVSBridge"))
        if not matches:
            return False
        path = f"/sdn/zones/localnetwork/{name}"
        return type != "bridge" or call.rights.has(path, "SDN.Audit", "SDN.Use", any_of=True)

    node, intended = call.node, _intended(call.node)
    rows = [_row(node, name, each) for name, each in intended.items() if visible(name, each["type"])]
    path = "/etc/network/interfaces"
    changes = "".join(difflib.unified_diff(_file(node.network()), _file(intended), path, f"{path}.new"))
    return Reply(rows, {"changes": changes} if changes else {})


@route("GET", "/nodes/{node}/network/{iface}", "Show a network interface.", AUDIT, {"iface": _IFACE}, returns="object")
def interface(call: Call) -> dict[str, Any]:
    return _row(call.node, call["iface"], _existing(call))


@route("POST", "/nodes/{node}/network", "Stage a new bridge, bond or VLAN.", MODIFY, _SETTINGS | {"iface": _IFACE})
def create(call: Call) -> None:
    if call["iface"] in _intended(call.node):
        raise bad_param("iface", "interface already exists")
    _stage(call, given(call, _SETTINGS))


@route(
    "PUT",
    "/nodes/{node}/network/{iface}",
    "Stage a change to a network interface.",
    MODIFY,
    _SETTINGS | {"iface": _IFACE, "delete": DELETE},
)
def update(call: Call) -> None:
    _stage(call, edited(call, _existing(call), _SETTINGS))


@route("DELETE", "/nodes/{node}/network/{iface}", "Stage the removal of an interface.", MODIFY, {"iface": _IFACE})
def delete(call: Call) -> None:
    _existing(call)
    call.node.staged_interfaces = {name: each for name, each in _intended(call.node).items() if name != call["iface"]}


@route("DELETE", "/nodes/{node}/network", "Discard a node's staged network changes.", MODIFY)
def discard(call: Call) -> None:
    call.node.staged_interfaces = None


@route("PUT", "/nodes/{node}/network", "Apply a node's staged network changes.", MODIFY, returns="task")
def apply(call: Call) -> Task:
    node = call.node

    def reload(task: Task) -> None:
        node.interfaces, node.staged_interfaces = _intended(node), None
        node.bridges = [name for name, each in node.interfaces.items() if each["type"] == "bridge"]

    return call.task("srvreload", "networking", reload)
