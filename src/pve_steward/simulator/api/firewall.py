"""Firewall options, rules and logs of the cluster, its nodes and its guests."""

from datetime import datetime
from typing import Any

from ..call import Call, Reply
from ..editing import check_digest, digest_of, each, edited, given
from ..endpoints import route
from ..errors import ApiError, bad_param
from ..formats import DELETE, DIGEST, LIMIT, START
from ..params import Params, boolean, choice, integer, required, string
from ..privileges import Needs, needs
from ..state.extras import Firewall
from .node_details import AUDIT, MODIFY

_LEVEL = choice("emerg alert crit err warning notice info debug nolog", "What to log.")
_POLICIES = each("policy_in policy_out", choice("ACCEPT REJECT DROP", "What happens to traffic that no rule matches."))
_SWITCH = {"enable": boolean("Switch this firewall on.")}
_CLUSTER_OPTIONS = _POLICIES | {
    "enable": integer("Switch the firewall on for the whole cluster.", minimum=0),
    "ebtables": boolean("Filter on the link layer too."),
    "policy_forward": choice("ACCEPT DROP", "What happens to forwarded traffic that no rule matches."),
    "log_ratelimit": string("Limit on log lines."),
}
_NODE_OPTIONS = (
    _SWITCH
    | each("log_level_in log_level_out log_level_forward smurf_log_level tcp_flags_log_level", _LEVEL)
    | each("ndp nftables nosmurfs tcpflags protection_synflood log_nf_conntrack", boolean("Switch this feature on."))
)
_GUEST_OPTIONS = (
    _SWITCH
    | _POLICIES
    | each("log_level_in log_level_out", _LEVEL)
    | each("dhcp ndp radv", boolean("Let this protocol through."))
    | each("ipfilter macfilter", boolean("Drop packets from other source addresses than the guest's."))
)
_RULE = {
    "type": choice("in out forward group", "Direction, or a security group."),
    "action": string("ACCEPT, DROP, REJECT or a security group.", pattern=r"[A-Za-z][A-Za-z0-9_-]+", max_length=20),
    "enable": integer("A rule is off unless this is 1.", minimum=0),
    "macro": string("A named service, such as SSH.", max_length=128),
    "proto": string("Protocol."),
    "icmp-type": string("Kind of ICMP message."),
    "iface": string("Only on this interface."),
    "log": _LEVEL,
    "comment": string("Free text."),
    **each("source dest", string("Addresses, networks, an alias or an IP set.", max_length=512)),
    **each("sport dport", string("Ports or ranges of them.")),
}
_POSITION = {"pos": integer("Place in the list, from 0.", minimum=0)}
_GUARD = {"digest": DIGEST}
_WINDOW = {"start": START, "limit": LIMIT} | each("since until", integer("A Unix time.", minimum=0))


def _firewall(call: Call) -> Firewall:
    firewall = firewall_of(call)
    if (group := call.get("group")) is None:
        return firewall
    if group not in firewall.groups:
        raise ApiError(f"no such security group '{group}'")
    return firewall.groups[group]


def firewall_of(call: Call) -> Firewall:
    owner = call.get("vmid") or call.get("node") or call.get("vnet") or "cluster"
    return call.sim.firewalls.setdefault(str(owner), Firewall())


def _rules_to_edit(call: Call) -> list[dict[str, Any]]:
    call.sim.check_quorum("firewall-cluster")
    check_digest(call, _firewall(call).rules)
    return _firewall(call).rules


def _position(call: Call) -> int:
    if call["pos"] >= len(_firewall(call).rules):
        raise ApiError(f"no rule at position {call['pos']}")
    return int(call["pos"])


def _checked(rule: dict[str, Any]) -> dict[str, Any]:
    if rule["type"] != "group" and rule["action"] not in ("ACCEPT", "DROP", "REJECT"):
        raise bad_param("action", f"unknown action '{rule['action']}'")
    for port in ("dport", "sport"):
        if port in rule and "proto" not in rule and "macro" not in rule:
            raise bad_param("proto", f"missing property - '{port}' requires this property")
    return rule


def options(call: Call) -> dict[str, Any]:
    return _firewall(call).options | {"digest": digest_of(_firewall(call).options)}


def rules(call: Call) -> list[dict[str, Any]]:
    listed = _firewall(call).rules
    return [{"enable": 0} | rule | {"pos": pos, "digest": digest_of(listed)} for pos, rule in enumerate(listed)]


def rule(call: Call) -> dict[str, Any]:
    # A single rule echoes its position from the path, as text.
    return rules(call)[_position(call)] | {"pos": str(call["pos"])}


def add_rule(call: Call) -> None:
    """`pos` and `digest` are accepted and ignored."""
    call.sim.check_quorum("firewall-cluster")
    _firewall(call).rules.insert(0, _checked(given(call, _RULE)))


def change_rule(call: Call) -> None:
    listed, pos = _rules_to_edit(call), _position(call)
    if (target := call.get("moveto", pos)) != pos:
        rule = listed.pop(pos)
        # Taking the rule out has moved those after it up by one.
        listed.insert(target - 1 if target > pos else target, rule)
    else:
        listed[pos] = _checked({key: listed[pos][key] for key in ("type", "action")} | edited(call, listed[pos], _RULE))


def delete_rule(call: Call) -> None:
    del _rules_to_edit(call)[_position(call)]


def log(call: Call) -> Reply:
    sim = call.sim
    # Each node has one file, and a guest's log is its lines in that file.
    here = [
        guest.vmid
        for guest in sim.guests.values()
        if (sim.firewalls.get(str(guest.vmid), Firewall()).logged_on or guest.node) == call["node"]
    ]
    vmids = [vmid for vmid in (0, *here) if call.get("vmid") in (None, vmid)]
    entries = sorted(
        (time, vmid, text)
        for vmid in vmids
        for time, text in sim.firewalls.get(str(vmid or call["node"]), Firewall()).log
        if call.get("since", 0) <= time <= call.get("until", time)
    )
    lines = [
        f"{vmid} 6 {f'tap{vmid}i0' if vmid else 'PVEFW-HOST'}-IN "
        f"{datetime.fromtimestamp(time, sim.zone):%d/%b/%Y:%H:%M:%S %z} {text}"
        for time, vmid, text in entries
    ]
    return call.page([{"n": n, "t": line} for n, line in enumerate(lines or ["no content"], 1)])


def _declare(base: str, whose: str, read: Needs, write: Needs, settings: Params, logs: Needs | None = None) -> None:
    def set_options(call: Call) -> None:
        firewall = _firewall(call)
        call.sim.check_quorum("firewall-cluster")
        check_digest(call, firewall.options)
        firewall.options = edited(call, firewall.options, settings)

    changes = {**settings, "delete": DELETE} | _GUARD
    route("GET", f"{base}/firewall/options", f"Show {whose} firewall options.", read, returns="object")(options)
    route("PUT", f"{base}/firewall/options", f"Set {whose} firewall options.", write, changes)(set_options)
    declare_rules(f"{base}/firewall/rules", whose, read, write)
    if logs:
        route("GET", f"{base}/firewall/log", f"Read {whose} firewall log.", logs, _WINDOW, returns="array")(log)


def declare_rules(listing: str, whose: str, read: Needs, write: Needs) -> None:
    one = f"{listing}/{{pos}}"
    new = _RULE | _POSITION | _GUARD | {key: required(_RULE[key]) for key in ("type", "action")}
    edit = _RULE | _POSITION | _GUARD | {"delete": DELETE, "moveto": integer("Move it here instead.", minimum=0)}
    route("GET", listing, f"List {whose} firewall rules.", read, returns="array")(rules)
    route("POST", listing, f"Add a rule at the top of {whose} firewall.", write, new)(add_rule)
    route("GET", one, f"Show a rule of {whose} firewall.", read, _POSITION, returns="object")(rule)
    route("PUT", one, f"Change or move a rule of {whose} firewall.", write, edit)(change_rule)
    route("DELETE", one, f"Delete a rule of {whose} firewall.", write, _POSITION | _GUARD)(delete_rule)


_declare("/cluster", "the cluster's", needs("/", "Sys.Audit"), needs("/", "Sys.Modify"), _CLUSTER_OPTIONS)
_declare("/nodes/{node}", "a node's", AUDIT, MODIFY, _NODE_OPTIONS, needs("/nodes/{node}", "Sys.Syslog"))
for _kind, _whose in (("qemu", "a VM's"), ("lxc", "a container's")):
    _read, _write, _logs = (needs("/vms/{vmid}", name) for name in ("VM.Audit", "VM.Config.Network", "VM.Console"))
    _declare(f"/nodes/{{node}}/{_kind}/{{vmid}}", _whose, _read, _write, _GUEST_OPTIONS, _logs)
