"""Which guests a raw write stops, pauses or restarts."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from pve_steward.pve.ha.reads import read_ha_rules
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.endpoint import path_values
from pve_steward.pve.review.loss import Harm, Loss, Request, of_guests, of_hidden_guests
from pve_steward.pve.review.reach import guest_ids
from pve_steward.wire.numbers import Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_set

HARD_STOP = "stops {} hard, as if by pulling the plug"
SHUTDOWN = "shuts down {}"
FORCED_SHUTDOWN = "shuts down {}, with a hard stop at the timeout"
HIBERNATION = "hibernates {}"
PAUSE = "pauses {}"
CONTAINER_MOVE = "stops {} for the move, since containers cannot migrate live"
BY_CALL = {
    "stop": HARD_STOP,
    "reset": "resets {} hard, without a shutdown",
    "reboot": "reboots {}",
    "shutdown": SHUTDOWN,
    "suspend": PAUSE,
    "suspend-ram": PAUSE,
    "suspend-disk": HIBERNATION,
    "suspend-hybrid": HIBERNATION,
    "fsfreeze-freeze": "freezes the file systems of {} until they are thawed",
}


class _Row(Struct):
    vmid: Whole
    status: str = "unknown"


async def running(request: Request, guests: Sequence[Guest]) -> list[Guest]:
    """The nodes are asked, because the inventory would miss a guest that started seconds ago."""
    paths = {
        api_path("nodes", each.node, each.kind) for each in guests if each.node not in request.inventory.down_nodes
    }
    listings = await asyncio.gather(*(request.cluster.api.rows(path, _Row) for path in paths))
    ids = {row.vmid for rows in listings for row in rows if row.status != "stopped"}
    return [guest for guest in guests if guest.vmid in ids]


async def guest_power(request: Request) -> list[Loss]:
    call = request.params.get("command") if request.last_segment == "agent" else request.last_segment
    what = BY_CALL.get(str(call))
    if is_set(request.params.get("forceStop")):
        what = FORCED_SHUTDOWN
    if is_set(request.params.get("todisk")):
        what = HIBERNATION
    return of_guests(Harm.SERVICE, what, [request.guest]) if what and request.guest else []


async def bulk_shutdown(request: Request) -> list[Loss]:
    what = FORCED_SHUTDOWN if is_set(request.params.get("force-stop", 1)) else SHUTDOWN
    return await _bulk(request, what, _without_unlisted_ha(request))


async def bulk_suspension(request: Request) -> list[Loss]:
    to_disk = request.last_segment == "suspendall" or is_set(request.params.get("to-disk"))
    vms = [guest for guest in _without_unlisted_ha(request) if guest.kind == "qemu"]
    return await _bulk(request, HIBERNATION if to_disk else PAUSE, vms)


async def bulk_migration(request: Request) -> list[Loss]:
    if request.last_segment != "migrateall" and not is_set(request.params.get("online")):
        return []
    moving = [guest for guest in _chosen(request) if guest.node != request.params.get("target")]
    return await _bulk(request, CONTAINER_MOVE, [guest for guest in moving if guest.kind == "lxc"])


def _chosen(request: Request) -> list[Guest]:
    listed = guest_ids(request.params.get("vms"))
    return [guest for guest in request.guests_here if not listed or guest.vmid in listed]


def _without_unlisted_ha(request: Request) -> list[Guest]:
    """Proxmox's bulk power calls pass over guests under HA, unless `vms` names them."""
    return [guest for guest in _chosen(request) if request.params.get("vms") or not guest.is_ha]


async def _bulk(request: Request, what: str, guests: Sequence[Guest]) -> list[Loss]:
    hidden = [] if request.params.get("vms") else await of_hidden_guests(request, Harm.SERVICE)
    return [*of_guests(Harm.SERVICE, what, await running(request, guests)), *hidden]


async def node_power(request: Request) -> list[Loss]:
    verb = "reboots" if request.params.get("command") == "reboot" else "powers off"
    what = f"{verb} {request.node}"
    return await _bulk(request, f"{what}, which stops {{}}", request.guests_here) or [Loss(Harm.SERVICE, what)]


async def service_stop(request: Request) -> list[Loss]:
    service = path_values(request.method, request.path)["service"]
    if service in ("corosync", "pve-cluster"):
        return await _cluster_service(request)
    return await _container_service(request) if service == "lxcfs" else []


async def _cluster_service(request: Request) -> list[Loss]:
    """A node with active HA resources resets itself after a minute without quorum."""
    if not any(guest.is_ha for guest in request.inventory.guests):
        return []
    return await _bulk(request, f"may make HA reset {request.node}, which stops {{}} hard", request.guests_here)


async def _container_service(request: Request) -> list[Loss]:
    containers = [guest for guest in request.guests_here if guest.kind == "lxc"]
    return await _bulk(request, "breaks parts of /proc in {} until the next restart", containers)


async def node_removal(request: Request) -> list[Loss]:
    there = [guest for guest in request.inventory.guests if guest.node == request.last_segment]
    return of_guests(Harm.SERVICE, "takes {} out of the cluster with the node", there)


async def container_migration(request: Request) -> list[Loss]:
    if request.guest is None:
        return []
    return of_guests(Harm.SERVICE, CONTAINER_MOVE, await running(request, [request.guest]))


async def ha_state(request: Request) -> list[Loss]:
    if request.params.get("state") not in ("stopped", "disabled"):
        return []
    guests = _guests_in(request, request.params.get("sid", request.last_segment))
    return of_guests(Harm.SERVICE, "has HA stop {} and keep it stopped", guests)


async def ha_move(request: Request) -> list[Loss]:
    guests = await running(request, _guests_in(request, request.path.split("/")[-2]))
    if request.last_segment == "relocate":
        return of_guests(Harm.SERVICE, "stops {} and starts it on the other node", guests)
    return of_guests(Harm.SERVICE, CONTAINER_MOVE, (guest for guest in guests if guest.kind == "lxc"))


async def ha_placement(request: Request) -> list[Loss]:
    if request.params.keys() <= {"comment", "digest", "type"}:
        return []
    rules = await read_ha_rules(request.cluster.api) if request.method == "PUT" else []
    members = [vmid for rule in rules if rule.name == request.last_segment for vmid in rule.guests]
    guests = _guests_in(request, [*members, request.params.get("resources", "")])
    return of_guests(Harm.SERVICE, "may have HA move or stop {}", guests)


def _guests_in(request: Request, ids: object) -> list[Guest]:
    return [request.inventory.by_id[vmid] for vmid in guest_ids(ids) if vmid in request.inventory.by_id]
