"""Where HA puts guests: groups in version 8, rules in 9."""

from dataclasses import asdict, fields, replace
from typing import Any, TypeVar

from ..call import Call
from ..editing import check_digest, digest_of
from ..endpoints import route
from ..errors import ApiError, bad_param
from ..formats import DELETE, DIGEST, pattern_format
from ..params import MISSING, Params, boolean, choice, required, split_list, string
from ..state.ha import HaGroup, HaRule
from .ha import COMMENT, MIGRATED, READ, WRITE, groups_migrated

Entry = TypeVar("Entry", HaGroup, HaRule)

pattern_format("pve-ha-node", r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?(:\d+)?", "unable to parse HA node entry '{}'")
pattern_format("pve-ha-resource-id", r"(vm|ct):\d+", "value does not look like a valid ha resource")

_NAME = string("Its name.", required=True, format="pve-configid")
_NODES = string("Nodes with optional priorities, such as pve1:2,pve2.", format="pve-ha-node-list")
_EDIT: Params = {"delete": DELETE, "digest": DIGEST}
_GROUP: Params = {
    "group": _NAME,
    "nodes": _NODES,
    "restricted": boolean("Never run on other nodes."),
    "nofailback": boolean("Stay put when a preferred node returns."),
    "comment": COMMENT,
}
_RULE_TYPE = choice("node-affinity resource-affinity", "What the rule ties guests to.")
_RULE: Params = {
    "rule": _NAME,
    "type": required(_RULE_TYPE),
    "resources": string("Guests, such as vm:100,ct:101.", format="pve-ha-resource-id-list"),
    "nodes": _NODES,
    "strict": boolean("Never run on other nodes."),
    "affinity": choice("positive negative", "Keep the guests together or apart."),
    "disable": boolean("Turn the rule off."),
    "comment": COMMENT,
}


def _row(entry: Entry, key: str, section: dict[str, Entry]) -> dict[str, Any]:
    values = {name: int(value) if value is True else value for name, value in asdict(entry).items() if value}
    name = values.pop("name")
    if key == "rule":
        values["order"] = list(section).index(entry.name) + 1
    return {key: name, "type": "group", **values, "digest": digest_of(section)}


def _edited(call: Call, entry: Entry) -> Entry:
    names = {field.name: field.type for field in fields(entry)}
    changes = {name: "" for name in split_list(call.get("delete")) if name in names}
    changes |= {name: value for name, value in call.params.items() if name in names}
    typed: dict[str, Any] = {name: bool(value) if names[name] is bool else value for name, value in changes.items()}
    return replace(entry, **typed)


def _groups(call: Call, action: str) -> dict[str, HaGroup]:
    if groups_migrated(call):
        raise ApiError(f"cannot {action}: {MIGRATED}")
    if call.get("group") and action != "create group" and call["group"] not in call.sim.ha.groups:
        raise ApiError(f"no such ha group '{call['group']}'")
    return call.sim.ha.groups


@route("GET", "/cluster/ha/groups", "List HA groups.", READ, returns="array")
def list_groups(call: Call) -> list[dict[str, Any]]:
    groups = _groups(call, "index groups")
    return [_row(group, "group", groups) for group in groups.values()]


@route("GET", "/cluster/ha/groups/{group}", "Read an HA group.", READ, {"group": _NAME}, returns="object")
def read_group(call: Call) -> dict[str, Any]:
    groups = _groups(call, "read group")
    return _row(groups[call["group"]], "group", groups)


@route(
    "POST",
    "/cluster/ha/groups",
    "Add an HA group.",
    WRITE,
    {**_GROUP, "nodes": required(_NODES), "type": choice("group")},
)
def add_group(call: Call) -> None:
    groups, name = _groups(call, "create group"), call["group"]
    call.sim.check_quorum("domain-ha", "create group failed: ")
    if name in groups:
        raise ApiError(f"create group failed: ha group ID '{name}' already defined")
    groups[name] = _edited(call, HaGroup(name, ""))


@route("PUT", "/cluster/ha/groups/{group}", "Change an HA group.", WRITE, {**_GROUP, **_EDIT})
def update_group(call: Call) -> None:
    groups = _groups(call, "update group")
    call.sim.check_quorum("domain-ha", "update group failed: ")
    check_digest(call, groups)
    groups[call["group"]] = _edited(call, groups[call["group"]])


@route("DELETE", "/cluster/ha/groups/{group}", "Remove an HA group.", WRITE, {"group": _NAME})
def remove_group(call: Call) -> None:
    groups = _groups(call, "delete group")
    call.sim.check_quorum("domain-ha", "delete group failed: ")
    for resource in call.sim.ha.resources.values():
        if resource.options.get("group") == call["group"]:
            raise ApiError(f"delete group failed: ha group is used by service '{resource.sid}'")
    del groups[call["group"]]


def _rule(call: Call) -> HaRule:
    if call["rule"] not in call.sim.ha.rules:
        raise ApiError(f"no such ha rule '{call['rule']}'")
    return call.sim.ha.rules[call["rule"]]


def _save_rule(call: Call, rule: HaRule, verb: str) -> None:
    sim, prefix, sids = call.sim, f"{verb} ha rule failed: ", split_list(rule.resources)
    if sim.ha.groups:
        raise ApiError(f"cannot {verb} ha rule: ha groups have not been migrated yet")
    sim.check_quorum("domain-ha", prefix)
    if not getattr(rule, needed := "nodes" if rule.type == "node-affinity" else "affinity"):
        raise bad_param(needed, MISSING)
    if unmanaged := [sid for sid in sids if sid not in sim.ha.resources]:
        raise ApiError(f"{prefix}cannot use unmanaged resource(s) {', '.join(unmanaged)}.")
    if unknown := [node for entry in split_list(rule.nodes) if (node := entry.partition(":")[0]) not in sim.nodes]:
        raise ApiError(f"{prefix}cannot use non-existent node(s) {', '.join(unknown)}.")
    if rule.affinity == "negative" and len(sids) > len(sim.nodes):
        problem = "resources: rule defines more resources than available nodes"
        raise ApiError(f"{prefix}400 Rule '{rule.name}' is invalid.\n{problem}")
    sim.ha.rules[rule.name] = rule


@route(
    "GET",
    "/cluster/ha/rules",
    "List HA rules.",
    READ,
    {"type": _RULE_TYPE, "resource": string("Only those that name this guest.")},
    versions=(9,),
    returns="array",
)
def list_rules(call: Call) -> list[dict[str, Any]]:
    rules = call.sim.ha.rules
    return [
        _row(rule, "rule", rules)
        for rule in rules.values()
        if call.get("type", rule.type) == rule.type and call.get("resource") in (None, *split_list(rule.resources))
    ]


@route("GET", "/cluster/ha/rules/{rule}", "Read an HA rule.", READ, {"rule": _NAME}, versions=(9,), returns="object")
def read_rule(call: Call) -> dict[str, Any]:
    return _row(_rule(call), "rule", call.sim.ha.rules)


@route(
    "POST",
    "/cluster/ha/rules",
    "Add an HA rule.",
    WRITE,
    {**_RULE, "resources": required(_RULE["resources"])},
    versions=(9,),
)
def add_rule(call: Call) -> None:
    if call["rule"] in call.sim.ha.rules:
        raise ApiError(f"create ha rule failed: HA rule '{call['rule']}' already defined")
    _save_rule(call, _edited(call, HaRule(call["rule"], call["type"], "")), "create")


@route("PUT", "/cluster/ha/rules/{rule}", "Change an HA rule.", WRITE, {**_RULE, **_EDIT}, versions=(9,))
def update_rule(call: Call) -> None:
    check_digest(call, call.sim.ha.rules)
    _save_rule(call, _edited(call, _rule(call)), "update")


@route("DELETE", "/cluster/ha/rules/{rule}", "Remove an HA rule.", WRITE, {"rule": _NAME}, versions=(9,))
def remove_rule(call: Call) -> None:
    call.sim.check_quorum("domain-ha", "delete ha rule failed: ")
    del call.sim.ha.rules[_rule(call).name]
