"""Security groups, aliases and IP sets: creating, filling and listing them. Proxmox reads their names in lower case."""

from typing import Any

from ..call import Call
from ..endpoints import route
from ..errors import ApiError, bad_param
from ..params import string
from ..privileges import Needs, needs
from ..state.extras import Firewall
from .firewall import declare_rules, firewall_of

_READ, _WRITE = needs("/", "Sys.Audit"), needs("/", "Sys.Modify")
_NAME = string("A name.", pattern=r"[A-Za-z][A-Za-z0-9_-]+", required=True)
_ADDRESS = {"cidr": string("An address or a network; in an IP set, also an alias.", required=True)}


@route("GET", "/cluster/firewall/groups", "List security groups.", "all", returns="array")
def groups(call: Call) -> list[dict[str, Any]]:
    return [{"group": name} for name in sorted(firewall_of(call).groups)]


@route("POST", "/cluster/firewall/groups", "Create a security group.", _WRITE, {"group": _NAME})
def create_group(call: Call) -> None:
    call.sim.check_quorum("firewall-cluster")
    if call["group"] in firewall_of(call).groups:
        raise bad_param("group", f"Security group '{call['group']}' already exists")
    firewall_of(call).groups.setdefault(call["group"].lower(), Firewall())


def aliases(call: Call) -> list[dict[str, Any]]:
    return [{"name": name, "cidr": cidr} for name, cidr in sorted(firewall_of(call).aliases.items())]


def create_alias(call: Call) -> None:
    call.sim.check_quorum("firewall-cluster")
    if call["name"].lower() in firewall_of(call).aliases:
        raise bad_param("name", f"alias '{call['name']}' already exists")
    firewall_of(call).aliases[call["name"].lower()] = call["cidr"]


def ip_sets(call: Call) -> list[dict[str, Any]]:
    return [{"name": name} for name in sorted(firewall_of(call).ipsets)]


def create_ip_set(call: Call) -> None:
    call.sim.check_quorum("firewall-cluster")
    if call["name"] in firewall_of(call).ipsets:
        raise bad_param("name", f"IPSet '{call['name']}' already exists")
    firewall_of(call).ipsets.setdefault(call["name"].lower(), [])


def _ip_set(call: Call) -> list[str]:
    if call["name"] not in firewall_of(call).ipsets:
        raise ApiError(f"no such IPSet '{call['name']}'")
    return firewall_of(call).ipsets[call["name"]]


def entries(call: Call) -> list[dict[str, Any]]:
    return [{"cidr": cidr} for cidr in _ip_set(call)]


def add_entry(call: Call) -> None:
    call.sim.check_quorum("firewall-cluster")
    if call["cidr"] in _ip_set(call):
        raise bad_param("cidr", f"address '{call['cidr']}' already exists")
    _ip_set(call).insert(0, call["cidr"])


def _declare(base: str, whose: str, read: Needs, write: Needs) -> None:
    named, one = {"name": _NAME}, f"{base}/ipset/{{name}}"
    route("GET", f"{base}/aliases", f"List {whose} aliases.", read, returns="array")(aliases)
    route("POST", f"{base}/aliases", f"Add to {whose} aliases.", write, named | _ADDRESS)(create_alias)
    route("GET", f"{base}/ipset", f"List {whose} IP sets.", read, returns="array")(ip_sets)
    route("POST", f"{base}/ipset", f"Add to {whose} IP sets.", write, named)(create_ip_set)
    route("GET", one, f"List what is in one of {whose} IP sets.", read, named, returns="array")(entries)
    route("POST", one, f"Add an address to one of {whose} IP sets.", write, named | _ADDRESS)(add_entry)


declare_rules("/cluster/firewall/groups/{group}", "a security group's", _READ, _WRITE)
_declare("/cluster/firewall", "the cluster's", _READ, _WRITE)
for _kind, _whose in (("qemu", "a VM's"), ("lxc", "a container's")):
    _read, _write = (needs("/vms/{vmid}", name) for name in ("VM.Audit", "VM.Config.Network"))
    _declare(f"/nodes/{{node}}/{_kind}/{{vmid}}/firewall", _whose, _read, _write)
