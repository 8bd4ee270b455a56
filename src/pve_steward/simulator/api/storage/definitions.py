"""Storage definitions, and each storage's state on a node."""

from typing import Any

from ...call import Call
from ...editing import check_digest, digest_of, each, edited, given, locked
from ...endpoints import route
from ...errors import ApiError, bad_param
from ...formats import DELETE, DIGEST, NODE, STORAGE, pattern_format
from ...params import boolean, choice, integer, required, split_list, string
from ...privileges import needs
from ...retention import POLICY
from ...state.storage import Storage

pattern_format("pve-storage-content", "images|rootdir|vztmpl|iso|backup|snippets|import", "invalid content type '{}'")

SEEING = ("Datastore.Audit", "Datastore.AllocateSpace")
SEE = needs("/storage/{storage}", *SEEING, any_of=True)
_ALLOCATE = needs("/storage", "Datastore.Allocate")
_REQUIRED = {
    "dir": "path",
    "nfs": "server export",
    "cifs": "server share",
    "cephfs": "",
    "lvm": "vgname",
    "lvmthin": "vgname thinpool",
    "zfspool": "pool",
    "rbd": "",
    "pbs": "server datastore",
}
_TYPE = choice(" ".join(_REQUIRED), "Kind of storage.")
_CONTENT = string("Kinds of content.", format="pve-storage-content-list")
_FIXED = each("path export share vgname thinpool datastore", string("Where the data lies."))
_SETTINGS = {
    "content": _CONTENT,
    "nodes": string("The nodes that have it; by default all.", format="pve-node-list"),
    "disable": boolean("Take it out of use."),
    "shared": boolean("Claim that every node sees the same data."),
    "sparse": boolean("Allocate ZFS volumes thinly."),
    "prune-backups": POLICY,
    "max-protected-backups": integer("Most protected backups for each guest.", minimum=-1),
    **each("server monhost pool namespace", string("Where the data lies.")),
    **each("username password fingerprint", string("For the connection to its server.")),
}


def _visible(call: Call) -> list[Storage]:
    return [s for name, s in call.sim.storages.items() if call.rights.has(f"/storage/{name}", *SEEING, any_of=True)]


def _file(call: Call) -> list[dict[str, Any]]:
    return [storage.definition() for storage in call.sim.storages.values()]


def _define(storage: Storage, settings: dict[str, Any]) -> None:
    storage.content = split_list(settings.pop("content", "")) or storage.content
    storage.nodes = split_list(settings.pop("nodes", "")) or None
    storage.enabled = not settings.pop("disable", 0)
    storage.shared = bool(settings.pop("shared", storage.shared))
    storage.options = {key: value for key, value in settings.items() if key not in ("storage", "type", "password")}


@route("GET", "/storage", "List storage definitions.", "all", {"type": _TYPE}, returns="array")
def index(call: Call) -> list[dict[str, Any]]:
    digest = {"digest": digest_of(_file(call))}
    return [storage.definition() | digest for storage in _visible(call) if call.get("type") in (None, storage.type)]


@route(
    "GET",
    "/storage/{storage}",
    "Show a storage's definition.",
    needs("/storage/{storage}", "Datastore.Allocate"),
    returns="object",
)
def show(call: Call) -> dict[str, Any]:
    return call.sim.storage(call["storage"]).definition() | {"digest": digest_of(_file(call))}


@route(
    "POST",
    "/storage",
    "Define a new storage.",
    _ALLOCATE,
    {"storage": required(STORAGE), "type": required(_TYPE)} | _FIXED | _SETTINGS,
    returns="object",
)
def create(call: Call) -> dict[str, str]:
    name, type = call["storage"], call["type"]
    for key in _REQUIRED[type].split():
        if not call.get(key):
            raise ApiError(f"missing value for required option '{key}'")
    with locked(call, "storage_cfg", "create storage failed"):
        if name in call.sim.storages:
            raise ApiError(f"storage ID '{name}' already defined")
        _define(call.sim.add_storage(name, type), given(call, _FIXED | _SETTINGS))
    return {"storage": name, "type": type}


@route(
    "PUT",
    "/storage/{storage}",
    "Change a storage's definition, such as its content or retention.",
    _ALLOCATE,
    _SETTINGS | {"delete": DELETE, "digest": DIGEST},
    returns="object",
)
def update(call: Call) -> dict[str, str]:
    with locked(call, "storage_cfg", "update storage failed"):
        check_digest(call, _file(call))
        storage = call.sim.storage(call["storage"])
        _define(storage, edited(call, storage.definition(), _SETTINGS))
    return {"storage": storage.name, "type": storage.type}


@route("DELETE", "/storage/{storage}", "Remove a storage's definition, but not its data.", _ALLOCATE)
def delete(call: Call) -> None:
    sim, name = call.sim, call["storage"]
    with locked(call, "storage_cfg", "delete storage failed"):
        del sim.storages[sim.storage(name).name]
    sim.access.acls[:] = [acl for acl in sim.access.acls if acl.path != f"/storage/{name}"]
    for pool in sim.pools.values():
        pool.storages = [member for member in pool.storages if member != name]


def _status(storage: Storage, node: str) -> dict[str, Any]:
    active = storage.active_on(node)
    total, used = (storage.total, storage.used(node)) if active else (0, 0)
    return {
        "type": storage.type,
        "content": ",".join(storage.content),
        "shared": int(storage.shared),
        "enabled": int(storage.available_on(node)),
        "active": int(active),
        "total": total,
        "used": used,
        "avail": total - used,
    }


@route(
    "GET",
    "/nodes/{node}/storage",
    "List storages with their usage on a node.",
    "all",
    {
        "storage": STORAGE,
        "content": _CONTENT,
        "enabled": boolean("Only those in use on this node."),
        "target": NODE,
        "format": boolean("Has no effect here."),
    },
    returns="array",
    cacheable=True,
)
def on_node(call: Call) -> list[dict[str, Any]]:
    node, wanted, target = call.node.name, split_list(call.get("content")), call.get("target", call.node.name)
    rows: list[dict[str, Any]] = [
        {"storage": storage.name} | _status(storage, node)
        for storage in _visible(call)
        if call.get("storage") in (None, storage.name)
        and (not wanted or set(wanted) & set(storage.content))
        and (not call.get("enabled") or storage.available_on(node))
        and (target == node or (storage.shared and storage.available_on(target)))
    ]
    return [row | ({"used_fraction": row["used"] / row["total"]} if row["total"] else {}) for row in rows]


@route("GET", "/nodes/{node}/storage/{storage}/status", "Show a storage's usage on a node.", SEE, returns="object")
def status(call: Call) -> dict[str, Any]:
    if call["storage"] not in call.sim.storages:
        raise bad_param("storage", "No such storage.")
    return _status(call.sim.storages[call["storage"]], call.node.name)
