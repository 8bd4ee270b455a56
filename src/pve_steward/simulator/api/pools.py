"""Pools of guests and storages."""

from typing import Any

from ..call import Call
from ..editing import locked, present
from ..endpoints import route
from ..errors import ApiError
from ..formats import POOL
from ..params import boolean, choice, required, split_list, string
from ..privileges import needs
from ..state.access import Pool
from ..statistics import reported_sample

_ALLOCATE = needs("/pool/{poolid}", "Pool.Allocate")
_ID = {"poolid": required(POOL)}
_COMMENT = {"comment": string("Free text.")}
_TYPE = {"type": choice("qemu lxc storage", "Only members of this kind.")}
_CHANGES = {
    "vms": string("Guests to add or remove.", format="pve-vmid-list"),
    "storage": string("Storages to add or remove.", format="pve-storage-id-list"),
    "delete": boolean("Remove them instead of adding."),
    "allow-move": boolean("Take a guest out of another pool."),
}


def _pool(call: Call) -> Pool:
    if call["poolid"] not in call.sim.pools:
        raise ApiError(f"pool '{call['poolid']}' does not exist")
    return call.sim.pools[call["poolid"]]


@route(
    "GET",
    "/pools/{poolid}",
    "Show a pool and its members.",
    needs("/pool/{poolid}", "Pool.Audit"),
    _ID | _TYPE,
    returns="object",
)
def show(call: Call) -> dict[str, Any]:
    sim, pool = call.sim, _pool(call)
    members = [
        {"id": f"{guest.kind}/{vmid}", "type": guest.kind, "vmid": vmid, "node": guest.node}
        | reported_sample(sim, guest)
        for vmid in pool.vms
        if (guest := sim.guests.get(vmid))
    ]
    for storage in (sim.storages[name] for name in pool.storages):
        node = next(iter(storage.nodes or sim.nodes))
        members.append(
            {
                "id": f"storage/{node}/{storage.name}",
                "type": "storage",
                "storage": storage.name,
                "node": node,
                "plugintype": storage.type,
                "content": ",".join(storage.content),
                "shared": int(storage.shared),
                "status": "available" if storage.active_on(node) else "unknown",
            }
            | ({"disk": storage.used(node), "maxdisk": storage.total} if storage.active_on(node) else {})
        )
    chosen = [member for member in members if call.get("type") in (None, member["type"])]
    return {"poolid": pool.name, "members": chosen} | present(comment=pool.comment)


@route("GET", "/pools", "List pools, or show one with its members.", "all", {"poolid": POOL} | _TYPE, returns="array")
def index(call: Call) -> list[dict[str, Any]]:
    if call.get("poolid"):
        return [show(call)]
    return [
        {"poolid": name} | present(comment=pool.comment)
        for name, pool in sorted(call.sim.pools.items())
        if call.rights.has(f"/pool/{name}", "Pool.Audit")
    ]


@route("POST", "/pools", "Create a pool.", _ALLOCATE, _ID | _COMMENT)
def create(call: Call) -> None:
    name, pools = call["poolid"], call.sim.pools
    parent, _, leaf = name.rpartition("/")
    with locked(call, "user_cfg", "create pool failed"):
        if name in pools:
            raise ApiError(f"pool '{name}' already exists")
        if parent and parent not in pools:
            raise ApiError(f"parent '{parent}' of pool '{name}' does not exist")
        if call.sim.version >= 9 and not leaf[0].isalpha():
            raise ApiError("pool name must start with a letter")
        pools[name] = Pool(name, call.get("comment", ""))


def _check_membership(call: Call, label: str, is_member: bool) -> None:
    if is_member != bool(call.get("delete")):
        raise ApiError(f"{label} is {'already' if is_member else 'not'} a pool member")


@route("PUT", "/pools", "Add guests and storages to a pool, or remove them.", _ALLOCATE, _ID | _COMMENT | _CHANGES)
@route("PUT", "/pools/{poolid}", "Change a pool that is not nested.", _ALLOCATE, _ID | _COMMENT | _CHANGES)
def update(call: Call) -> None:
    sim, vmids, storages = call.sim, list(map(int, split_list(call.get("vms")))), split_list(call.get("storage"))
    with locked(call, "user_cfg", "update pools failed"):
        pool = _pool(call)
        for vmid in vmids:
            call.rights.require(f"/vms/{vmid}", "Permissions.Modify", "VM.Allocate", any_of=True)
            _check_membership(call, f"VM {vmid}", vmid in pool.vms)
            if (other := sim.pool_of(vmid)) not in (None, pool.name):
                if not call.get("allow-move"):
                    raise ApiError(f"VM {vmid} belongs already to pool '{other}' and 'allow-move' is not set")
                call.rights.require(f"/pool/{other}", "Pool.Allocate")
        for name in storages:
            call.rights.require(f"/storage/{name}", "Permissions.Modify", "Datastore.Allocate", any_of=True)
            _check_membership(call, f"Storage '{name}'", name in pool.storages)
            sim.storage(name)
    pool.comment = call.get("comment", pool.comment)
    for each in sim.pools.values():
        each.vms = [vmid for vmid in each.vms if vmid not in vmids]
    pool.storages = [name for name in pool.storages if name not in storages]
    if not call.get("delete"):
        pool.vms += vmids
        pool.storages += storages


@route("DELETE", "/pools", "Delete an empty pool.", _ALLOCATE, _ID)
@route("DELETE", "/pools/{poolid}", "Delete an empty pool that is not nested.", _ALLOCATE, _ID)
def delete(call: Call) -> None:
    sim = call.sim
    with locked(call, "user_cfg", "delete pool failed"):
        pool = _pool(call)
        contents = [f"pool '{name}'" for name in sim.pools if name.startswith(f"{pool.name}/")]
        contents += [f"VM {vmid}" for vmid in pool.vms if vmid in sim.guests]
        contents += [f"storage '{name}'" for name in pool.storages]
        if contents:
            raise ApiError(f"pool '{pool.name}' is not empty (contains {contents[0]})")
    del sim.pools[pool.name]
    sim.access.acls[:] = [acl for acl in sim.access.acls if acl.path != f"/pool/{pool.name}"]
