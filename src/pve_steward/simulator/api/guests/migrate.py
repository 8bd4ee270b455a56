"""Migration."""

from typing import Any

from ... import ha_manager
from ...call import Call
from ...endpoints import route
from ...errors import ApiError, bad_param
from ...formats import NODE
from ...guests import devices, migration, volumes
from ...params import boolean, integer, required, split_list, string
from ...privileges import needs
from ...state.guests import Disk, Guest
from ...tasks import Steps, Task
from . import guest_route
from .create import CT_BWLIMIT, VM_BWLIMIT
from .power import configured

_MAPPING = string("A storage for all local disks, or source:target pairs.", format="storage-pair-list")


def check_target(call: Call, target: str) -> None:
    if target == call.node.name:
        raise bad_param("target", "target is local node.")
    call.sim.check_quorum()
    if target not in call.sim.nodes:
        raise ApiError(f"no such cluster node '{target}'")


def start_migration(call: Call, guest: Guest, how: migration.Migration) -> Task:
    sim, resource = call.sim, call.sim.ha.managing(guest.sid)

    def work(task: Task) -> Steps:
        yield from migration.migrate(sim, task, guest, how)

    def ask_ha(task: Task) -> None:
        assert resource
        task.log.append(f"Requesting HA migration for {guest.label} {guest.vmid} to node {how.target}")
        ha_manager.check_not_failed(resource)
        if blockers := ha_manager.blockers(sim, resource, how.target):
            task.log.append(f"cannot migrate resource '{guest.sid}' to node '{how.target}':")
            task.log += [f"- resource '{each['sid']}' ({each['cause']})" for each in blockers]
            raise ApiError(f"command 'ha-manager migrate {guest.sid} {how.target}' failed: exit code 2")
        ha_manager.request_move(sim, resource, how.target)

    type = "hamigrate" if resource else migration.task_type(guest)
    return sim.tasks.start(guest.node, type, str(guest.vmid), call.user, ask_ha if resource else work, call.fault)


@guest_route(
    "POST",
    "/migrate",
    "Move a {guest} to another node.",
    "VM.Migrate",
    {"target": required(NODE), "online": boolean("Move it while it runs.")},
    qemu={
        **VM_BWLIMIT,
        "targetstorage": _MAPPING,
        "with-local-disks": boolean("Copy local disks while it runs."),
        "with-conntrack-state": boolean("Carry the firewall's connection table over.", versions=(9,)),
        "force": boolean("Move it despite local devices; root@pam only."),
    },
    lxc={
        **CT_BWLIMIT,
        "target-storage": _MAPPING,
        "restart": boolean("Stop it, move it and start it again."),
        "timeout": integer("Seconds to wait for the shutdown."),
    },
)
def migrate(call: Call) -> Task:
    check_target(call, call["target"])
    call.root_only("force")
    guest = call.guest
    guest.check_unlocked()
    if guest.running and not (call.get("online") or call.get("restart")):
        if guest.kind == "qemu":
            raise ApiError("can't migrate running VM without --online")
        raise ApiError("can't migrate running container without --online or --restart")
    migration.check_has_replica(call.sim, guest, call["target"], bool(call.get("force")))
    pairs = (pair.rpartition(":") for pair in split_list(call.get("targetstorage") or call.get("target-storage")))
    storages = {source: target for source, _, target in pairs if target != "1"}
    for name in storages.values():
        call.rights.require(f"/storage/{name}", "Datastore.AllocateSpace")
    for name in storages.values() or [disk.storage for disk in guest.disks if disk.storage]:
        call.sim.storage(name).check_enabled(call["target"])
    with_local_disks, restart, force = (bool(call.get(name)) for name in ("with-local-disks", "restart", "force"))
    how = migration.Migration(call["target"], with_local_disks, restart, force, call.get("timeout", 180), storages)
    return start_migration(call, guest, how)


def _local_disk_row(guest: Guest, disk: Disk) -> dict[str, Any]:
    row: dict[str, Any] = {
        "volid": disk.volid,
        "cdrom": int(disk.is_cdrom),
        "shared": 0,
        "replicate": int(disk.options.get("replicate") != "0"),
        "is_unused": int(disk.is_unused),
        "is_attached": int(disk in guest.disks and not disk.is_unused),
        "is_cloudinit": int(disk.is_cloudinit),
        "is_tpmstate": int(disk.key == "tpmstate0"),
        "is_vmstate": int(disk.key == "vmstate"),
    }
    if snapshots := volumes.snapshots_with(guest, disk):
        row["referenced_in_snapshot"] = dict.fromkeys(snapshots, 1)
    return row if disk.is_unused or disk.key == "vmstate" else row | {"drivename": disk.key, "size": disk.size}


def _obstacles(call: Call, guest: Guest) -> dict[str, dict[str, Any]]:
    """By other node. Whether it is online is not considered."""
    resource = call.sim.ha.managing(guest.sid)
    storages = [volumes.storage_of(call.sim, disk) for disk in volumes.all_disks(guest) if disk.storage]
    found: dict[str, dict[str, Any]] = {node: {} for node in call.sim.nodes if node != guest.node}
    for node, obstacles in found.items():
        if guest.kind == "qemu" and (
            lacking := sorted({each.name for each in storages if not each.available_on(node)})
        ):
            obstacles["unavailable_storages"] = lacking
        if missing := devices.missing_on(call.sim, guest, node):
            obstacles["unavailable-resources"] = missing
        if resource and (blockers := ha_manager.blockers(call.sim, resource, node)):
            obstacles["blocking-ha-resources"] = blockers
    return found


@route(
    "GET",
    "/nodes/{node}/lxc/{vmid}/migrate",
    "Tell where a container could move.",
    needs("/vms/{vmid}", "VM.Migrate"),
    {"target": NODE},
    versions=(9,),
    returns="object",
)
@guest_route(
    "GET",
    "/migrate",
    "Tell where a VM could move, and what ties it to its node.",
    "VM.Migrate",
    {"target": NODE},
    kinds=("qemu",),
    returns="object",
)
def preconditions(call: Call) -> dict[str, Any]:
    guest = configured(call)
    guest.check_unlocked()
    obstacles = _obstacles(call, guest)
    allowed = [node for node, found in obstacles.items() if not found]
    answer: dict[str, Any] = {"running": int(guest.running)}
    if call.sim.version >= 9 and call.sim.ha.managing(guest.sid):
        together = ha_manager.affinities(call.sim, guest.sid, "positive")
        answer["dependent-ha-resources"] = [other.sid for other in together]
    if guest.kind == "lxc":
        return answer | {"allowed-nodes": allowed, "not-allowed-nodes": {n: o for n, o in obstacles.items() if o}}
    mapped = devices.mapped(call.sim, guest)
    return answer | {
        "allowed_nodes": allowed,
        "not_allowed_nodes": obstacles,
        "local_disks": [_local_disk_row(guest, disk) for disk in migration.local_disks(call.sim, guest)],
        "local_resources": devices.local_resources(call.sim, guest),
        "mapped-resources": sorted(mapped),
        "mapped-resource-info": mapped,
        **({"has-dbus-vmstate": 1} if call.sim.version >= 9 else {}),
    }
