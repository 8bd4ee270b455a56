"""Cluster-wide settings: options, membership, metric servers and ACME."""

import base64
import binascii
from typing import Any

from ..call import Call
from ..editing import check_digest, digest_of, each, edited, given
from ..endpoints import route
from ..errors import ApiError, bad_param
from ..formats import DELETE, DIGEST, NODE
from ..params import Params, boolean, choice, integer, required, split_list, string
from ..privileges import Needs, needs
from ..state.guests import properties
from ..tasks import Task
from .node_details import fingerprint

_AUDIT, _MODIFY = needs("/", "Sys.Audit"), needs("/", "Sys.Modify")
_NAME = string("Its name.", format="pve-configid", required=True)
_EDIT = {"id": _NAME, "delete": DELETE, "digest": DIGEST}
# Sent as text, but shown as objects; each with the key of its bare value.
_STRUCTURED = {"migration": "type", "ha": "", "crs": "", "next-id": "", "tag-style": ""}
_OPTIONS = {
    **each(" ".join(_STRUCTURED), string("A list of key=value.")),
    "bwlimit": string("Bandwidth limits in KiB/s, such as migration=50000."),
    "console": choice("applet vv html5 xtermjs", "The default console."),
    "description": string("Notes on the cluster."),
    "email_from": string("Sender of notifications."),
    "http_proxy": string("Proxy for downloads.", pattern="http://.*"),
    "keyboard": string("Keyboard layout of consoles."),
    "language": string("Language of the web interface."),
    "mac_prefix": string("How new MAC addresses start."),
    "max_workers": integer("Most tasks at once in a bulk action.", minimum=1),
}
_METRIC_SERVER = {
    "server": string("Its address.", format="address", required=True),
    "port": integer("Its port.", minimum=1, maximum=65536, required=True),
    "disable": boolean("Send it nothing."),
    "influxdbproto": choice("udp http https", "How InfluxDB is reached."),
    "proto": choice("udp tcp", "How Graphite is reached."),
    **each("bucket organization path", string("Where the figures are filed.")),
    "token": string("InfluxDB's access token."),
    "otel-headers": string("HTTP headers for OpenTelemetry, as Base64 of JSON.", versions=(9,)),
    "verify-certificate": boolean("Check its certificate."),
}
_PLUGIN_TYPE = choice("dns standalone", "Kind of challenge.")
_PLUGIN = {
    "api": string("The DNS provider."),
    "data": string("The provider's credentials, in Base64."),
    "disable": boolean("Take it out of use."),
    "nodes": string("Only on these nodes.", format="pve-node-list"),
    "validation-delay": integer("Seconds to wait for DNS.", minimum=0, maximum=172800),
}
_ACME = "https://acme.example"


@route("GET", "/cluster/options", "Show the datacenter's options.", "all", returns="object")
def options(call: Call) -> dict[str, Any]:
    sim = call.sim
    shown = {"mac_prefix": "BC:24:11", "description": ""} | sim.options
    if not call.rights.has("/", "Sys.Audit"):
        shown = {key: shown[key] for key in ("console", "tag-style") if key in shown}
    shown |= {key: properties(shown[key], bare) for key, bare in _STRUCTURED.items() if isinstance(shown.get(key), str)}
    guests = (guest for guest in sim.guests.values() if call.rights.has(f"/vms/{guest.vmid}", "VM.Audit"))
    return shown | {"allowed-tags": sorted({tag for guest in guests for tag in split_list(guest.config.get("tags"))})}


@route("PUT", "/cluster/options", "Set the datacenter's options.", _MODIFY, _OPTIONS | {"delete": DELETE})
def set_options(call: Call) -> None:
    call.sim.check_quorum("file-datacenter_cfg")
    call.sim.options = edited(call, call.sim.options, _OPTIONS)


@route("GET", "/cluster/config/nodes", "List the cluster's members.", _AUDIT, returns="array")
def members(call: Call) -> list[dict[str, str]]:
    return [
        {"node": node.name, "name": node.name, "nodeid": str(number), "quorum_votes": "1", "ring0_addr": node.ip}
        for number, node in enumerate(call.sim.nodes.values() if call.sim.name else (), 1)
    ]


@route("GET", "/cluster/config/join", "Show what a new node needs to join.", _AUDIT, {"node": NODE}, returns="object")
def join_information(call: Call) -> dict[str, Any]:
    sim, preferred = call.sim, call.get("node", call.local_node)
    if not sim.name:
        raise ApiError("node is not in a cluster, no join info available!", 424)
    if preferred not in sim.nodes:
        raise ApiError(f"unknown node '{preferred}'")
    nodes = [
        {key: value for key, value in row.items() if key != "node"}
        | {"pve_addr": row["ring0_addr"], "pve_fp": fingerprint(row["name"])}
        for row in members(call)
    ]
    totem = {"cluster_name": sim.name, "config_version": str(len(nodes)), "version": "2", "secauth": "on"}
    return {"preferred_node": preferred, "nodelist": nodes, "totem": totem, "config_digest": digest_of(nodes)}


def _entry(call: Call, entries: dict[str, dict[str, Any]], complaint: str) -> dict[str, Any]:
    if call["id"] not in entries:
        raise ApiError(complaint.format(call["id"]))
    return entries[call["id"]]


def _store_metric_server(call: Call, settings: dict[str, Any]) -> None:
    call.sim.check_quorum("file-status_cfg")
    settings.pop("token", None)  # Proxmox keeps it in a private file, and never shows it
    call.sim.metric_servers[call["id"]] = settings


@route("GET", "/cluster/metrics/server", "List the servers that statistics are sent to.", _AUDIT, returns="array")
def metric_servers(call: Call) -> list[dict[str, Any]]:
    return [
        {"id": id, "disable": server.get("disable", 0)} | {key: server[key] for key in ("type", "server", "port")}
        for id, server in call.sim.metric_servers.items()
    ]


@route("GET", "/cluster/metrics/server/{id}", "Show a metric server.", _AUDIT, {"id": _NAME}, returns="object")
def metric_server(call: Call) -> dict[str, Any]:
    return _entry(call, call.sim.metric_servers, "status server entry '{}' does not exist")


def _new_metric_server(types: str) -> tuple[str, str, str, Needs, Params]:
    params = _METRIC_SERVER | {"id": _NAME, "type": choice(types, "Its kind.", required=True)}
    return "POST", "/cluster/metrics/server/{id}", "Add a metric server.", _MODIFY, params


@route(*_new_metric_server("graphite influxdb"), versions=(8,))
@route(*_new_metric_server("graphite influxdb opentelemetry"), versions=(9,))
def add_metric_server(call: Call) -> None:
    if call["id"] in call.sim.metric_servers:
        raise ApiError(f"Metric server '{call['id']}' already exists")
    _store_metric_server(call, {"type": call["type"]} | given(call, _METRIC_SERVER))


@route("PUT", "/cluster/metrics/server/{id}", "Change a metric server.", _MODIFY, _METRIC_SERVER | _EDIT)
def update_metric_server(call: Call) -> None:
    check_digest(call, call.sim.metric_servers)
    _store_metric_server(
        call, edited(call, _entry(call, call.sim.metric_servers, "no such server '{}'"), _METRIC_SERVER)
    )


@route("DELETE", "/cluster/metrics/server/{id}", "Remove a metric server.", _MODIFY, {"id": _NAME})
def delete_metric_server(call: Call) -> None:
    call.sim.check_quorum("file-status_cfg")
    metric_server(call)
    del call.sim.metric_servers[call["id"]]


def _contact(call: Call) -> str:
    if call["name"] not in call.sim.acme_accounts:
        raise bad_param("name", f"ACME account config file '{call['name']}' does not exist.")
    return call.sim.acme_accounts[call["name"]]


@route("GET", "/cluster/acme/account", "List the names of ACME accounts.", "all", returns="array")
def acme_accounts(call: Call) -> list[dict[str, str]]:
    return [{"name": name} for name in call.sim.acme_accounts]


@route("GET", "/cluster/acme/account/{name}", "Show an ACME account.", "root", {"name": _NAME}, returns="object")
def acme_account(call: Call) -> dict[str, Any]:
    return {
        "account": {"status": "valid", "contact": [f"mailto:{_contact(call)}"]},
        "directory": f"{_ACME}/directory",
        "location": f"{_ACME}/account/{call['name']}",
        "tos": f"{_ACME}/terms",
    }


@route(
    "DELETE",
    "/cluster/acme/account/{name}",
    "Deactivate an ACME account at its authority, and forget it.",
    "root",
    {"name": _NAME},
    returns="task",
)
def deactivate_acme_account(call: Call) -> Task:
    _contact(call)

    def work(task: Task) -> None:
        call.sim.acme_accounts.pop(call["name"], None)

    return call.task("acmedeactivate", call["name"], work)


def _plugin_row(call: Call, id: str) -> dict[str, Any]:
    return call.sim.acme_plugins[id] | {"plugin": id, "digest": digest_of(call.sim.acme_plugins)}


def _store_plugin(call: Call, settings: dict[str, Any]) -> None:
    call.sim.check_quorum("file-priv_acme_plugins_cfg")
    if "data" in call.params:
        try:
            settings["data"] = base64.b64decode(call["data"]).decode(errors="replace")
        except binascii.Error:
            raise bad_param("data", "invalid format - not Base64\n") from None
    call.sim.acme_plugins[call["id"]] = settings


@route("GET", "/cluster/acme/plugins", "List ACME challenge plugins.", _MODIFY, {"type": _PLUGIN_TYPE}, returns="array")
def acme_plugins(call: Call) -> list[dict[str, Any]]:
    return [
        _plugin_row(call, id)
        for id, plugin in call.sim.acme_plugins.items()
        if call.get("type") in (None, plugin["type"])
    ]


@route("GET", "/cluster/acme/plugins/{id}", "Show an ACME plugin.", _MODIFY, {"id": _NAME}, returns="object")
def acme_plugin(call: Call) -> dict[str, Any]:
    _entry(call, call.sim.acme_plugins, "ACME plugin '{}' not defined")
    return _plugin_row(call, call["id"])


@route(
    "POST",
    "/cluster/acme/plugins",
    "Add an ACME plugin.",
    _MODIFY,
    _PLUGIN | {"id": _NAME, "type": required(_PLUGIN_TYPE)},
)
def add_acme_plugin(call: Call) -> None:
    if call["id"] in call.sim.acme_plugins:
        raise ApiError(f"ACME plugin ID '{call['id']}' already exists")
    _store_plugin(call, {"type": call["type"]} | given(call, _PLUGIN))


@route("PUT", "/cluster/acme/plugins/{id}", "Change an ACME plugin.", _MODIFY, _PLUGIN | _EDIT)
def update_acme_plugin(call: Call) -> None:
    check_digest(call, call.sim.acme_plugins)
    _store_plugin(
        call, edited(call, _entry(call, call.sim.acme_plugins, "ACME plugin ID '{}' does not exist"), _PLUGIN)
    )


@route("DELETE", "/cluster/acme/plugins/{id}", "Delete an ACME plugin.", _MODIFY, {"id": _NAME})
def delete_acme_plugin(call: Call) -> None:
    call.sim.check_quorum("file-priv_acme_plugins_cfg")
    call.sim.acme_plugins.pop(call["id"], None)
