"""What guests are doing now."""

import ipaddress
from typing import Any

from ... import ha_manager
from ...call import Call
from ...endpoints import route
from ...guests.keys import family
from ...guests.network import interfaces, nics
from ...params import boolean
from ...state.guests import MIB, Guest
from ...statistics import guest_sample, is_workers_first_call
from . import guest_route
from .agent import has_agent

_SUBJECTS = ("config", "pending", "status", "migrate", "resize", "rrddata", "snapshot", "firewall")
_PRESSURES = [f"pressure{what}{share}" for what in ("cpu", "io", "memory") for share in ("some", "full")]
_PAGING = ("major_page_faults", "minor_page_faults", "mem_swapped_in", "mem_swapped_out")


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
        return row
    del row["diskread"], row["diskwrite"]
    if any(family(key) == "serial" for key in guest.config):
        row["serial"] = 1
    if guest.running and call.sim.version >= 9:
        row |= dict.fromkeys(_PRESSURES, 0)
    return row


def _from_qemu(call: Call, guest: Guest) -> dict[str, Any]:
    """What is only known by asking the VM's process."""
    if not guest.running:
        return {"qmpstatus": guest.status}
    sample = guest_sample(call.sim, guest)
    qemu, machine = ("10.1.2", "10.1") if call.sim.version >= 9 else ("9.2.0", "9.2")
    traffic = {key: sample[key] for key in ("netin", "netout")}
    row = {
        "qmpstatus": "paused" if guest.paused else guest.status,
        "diskread": sample["diskread"],
        "diskwrite": sample["diskwrite"],
        "running-qemu": qemu,
        "running-machine": f"pc-i440fx-{machine}+pve0",
        "nics": {f"tap{guest.vmid}i{key.removeprefix('net')}": traffic for key in nics(guest.config)},
    }
    if str(guest.config.get("balloon")) == "0":
        return row
    info = {"actual": guest.memory, "max_mem": guest.memory}
    if not guest.has_balloon_driver:
        return row | {"balloon": guest.memory, "ballooninfo": info}
    free = guest.memory - sample["mem"]
    info |= {"total_mem": guest.memory, "free_mem": free}
    info |= dict.fromkeys(_PAGING, 0) | {"last_update": int(call.sim.clock.now())}
    return row | {"balloon": guest.memory, "freemem": free, "ballooninfo": info}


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
        _status(call, guest) | (_from_qemu(call, guest) if call.get("full") else {})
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
    if is_workers_first_call(guest):
        row["cpu"] = 0
    if resource := call.sim.ha.managing(guest.sid):
        row["ha"] = {"managed": 1, "state": ha_manager.crm_state(call.sim, resource)}
        row["ha"] |= {"group": resource.options["group"]} if "group" in resource.options else {}
    if guest.kind == "qemu":
        row |= _from_qemu(call, guest)
        if has_agent(guest):
            row["agent"] = 1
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
