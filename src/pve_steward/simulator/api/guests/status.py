"""What guests are doing now."""

import ipaddress
from typing import Any

from ... import ha_manager
from ...call import Call
from ...endpoints import route
from ...guests.network import interfaces
from ...params import boolean
from ...state.guests import MIB, Guest
from ...statistics import guest_sample
from . import guest_route
from .agent import has_agent

_SUBJECTS = ("config", "pending", "status", "migrate", "resize", "rrddata", "snapshot", "firewall")


def _status(call: Call, guest: Guest) -> dict[str, Any]:
    row = guest_sample(call.sim, guest) | {"vmid": guest.vmid, "status": guest.status}
    row["cpus"] = row.pop("maxcpu")
    row |= {key: guest.config[key] for key in ("tags", "lock") if key in guest.config}
    if not guest.template:
        del row["template"]
    if guest.running:
        row["pid"] = 10000 + guest.vmid % 50000
    if guest.kind == "lxc":
        row.pop("memhost", None)
        row |= {"type": "lxc", "swap": 0, "maxswap": int(guest.config.get("swap", 512)) * MIB}
    elif not guest.running:
        del row["diskread"], row["diskwrite"]
    return row


def _run_state(guest: Guest) -> str:
    return "paused" if guest.running and guest.paused else guest.status


@route("GET", "/nodes/{node}/lxc", "List a node's containers.", "all", returns="array", cacheable=True)
@route(
    "GET",
    "/nodes/{node}/qemu",
    "List a node's VMs.",
    "all",
    {"full": boolean("Also ask each running VM for its state.")},
    returns="array",
    cacheable=True,
)
def list_guests(call: Call) -> list[dict[str, Any]]:
    place = (call.node.name, call.kind)
    return [
        _status(call, guest) | ({"qmpstatus": _run_state(guest)} if call.get("full") else {})
        for guest in call.sim.guests.values()
        if (guest.node, guest.kind) == place and call.rights.has(f"/vms/{guest.vmid}", "VM.Audit")
    ]


@guest_route("GET", "", "List what can be asked of a {guest}.", "", returns="array")
def index(call: Call) -> list[dict[str, str]]:
    return [{"subdir": name} for name in _SUBJECTS]


@guest_route("GET", "/status/current", "Read a {guest}'s present state and usage.", "VM.Audit", returns="object")
def current(call: Call) -> dict[str, Any]:
    guest = call.guest
    row: dict[str, Any] = _status(call, guest) | {"ha": {"managed": 0}}
    if resource := call.sim.ha.managing(guest.sid):
        row["ha"] = {"managed": 1, "state": ha_manager.crm_state(call.sim, resource)}
        row["ha"] |= {"group": resource.options["group"]} if "group" in resource.options else {}
    if guest.kind == "qemu":
        row["qmpstatus"] = _run_state(guest)
        if has_agent(guest):
            row["agent"] = 1
        if guest.running and str(guest.config.get("balloon")) != "0":
            free = guest.memory - row["mem"]
            info = {"actual": guest.memory, "max_mem": guest.memory, "total_mem": guest.memory, "free_mem": free}
            row |= {"balloon": guest.memory, "freemem": free, "ballooninfo": info}
    return row


@guest_route("GET", "/interfaces", "List a running container's addresses.", "VM.Audit", kinds=("lxc",), returns="array")
def container_interfaces(call: Call) -> list[dict[str, Any]] | None:
    if not call.guest.running:
        return None
    rows = []
    for interface in interfaces(call.guest):
        row: dict[str, Any] = {"name": interface.name, "hwaddr": interface.mac, "hardware-address": interface.mac}
        row["ip-addresses"] = []
        for address in map(ipaddress.ip_interface, interface.addresses):
            type = "inet" if address.version == 4 else "inet6"
            row[type] = str(address)
            prefix = str(address.network.prefixlen)
            row["ip-addresses"].append({"ip-address": str(address.ip), "ip-address-type": type, "prefix": prefix})
        rows.append(row)
    return rows
