"""Destroying guests."""

from ...call import Call
from ...cluster import Cluster
from ...errors import ApiError
from ...guests import power, volumes
from ...guests.locks import locked, wait_for_file
from ...params import boolean
from ...state.guests import Guest
from ...tasks import Steps, Task
from . import SKIPLOCK, guest_route


@guest_route(
    "DELETE",
    "",
    "Destroy a {guest} with its disks. Backups stay.",
    "VM.Allocate",
    {
        "purge": boolean("Also take it out of backup jobs, replication and HA."),
        "destroy-unreferenced-disks": boolean("Also destroy stray volumes that bear its ID."),
    },
    qemu=SKIPLOCK,
    lxc={"force": boolean("Stop it first if it is running.")},
)
def destroy(call: Call) -> Task:
    call.root_only("skiplock")
    sim, guest = call.sim, call.guest
    _check_removable(call, guest)
    if guest.kind == "lxc":
        guest.check_unlocked()

    def work(task: Task) -> Steps:
        yield from wait_for_file(task, guest)
        if not call.get("skiplock"):
            guest.check_unlocked()
        for disk in volumes.data_disks(guest.config) if guest.template else ():
            siblings = volumes.storage_of(sim, disk).on(guest.node).values() if disk.storage else ()
            if any(f"{disk.storage}:{volume.base}" == disk.volid for volume in siblings):
                raise ApiError(f"base volume '{disk.volid}' is still in use by linked cloned")
        with locked(guest, "destroyed"):
            yield 1
        _check_removable(call, guest)
        volumes.free_all(sim, guest)
        for storage in sim.storages.values() if call.get("destroy-unreferenced-disks") else ():
            for name in list(storage.on(guest.node)):
                volumes.free(sim, guest, f"{storage.name}:{name}")
        _forget(sim, guest)
        if call.get("purge"):
            task.log.append(f"purging {guest.label} {guest.vmid} from related configurations..")
            _purge(sim, guest)

    return call.task(power.task_type(guest, "destroy"), guest.vmid, work)


def _check_removable(call: Call, guest: Guest) -> None:
    name = f"{guest.label} {guest.vmid}"
    guest.check_unprotected(f"can't remove {name}")
    if not call.get("purge"):
        if guest.sid in call.sim.ha.resources:
            raise ApiError(f"unable to remove {name} - used in HA resources and purge parameter not set.")
        if jobs := [job.id for job in call.sim.replication.values() if job.vmid == guest.vmid]:
            raise ApiError(
                f"There is a replication job '{jobs[0]}' for guest '{guest.vmid}' - Please remove that first."
            )
    if guest.running and not call.get("force"):
        if guest.kind == "qemu":
            raise ApiError(f"{name} is running - destroy failed")
        raise ApiError(f"unable to destroy {name} - container is running")


def _forget(cluster: Cluster, guest: Guest) -> None:
    del cluster.guests[guest.vmid]
    cluster.firewalls.pop(str(guest.vmid), None)
    cluster.access.acls[:] = [acl for acl in cluster.access.acls if acl.path != f"/vms/{guest.vmid}"]
    if pool := cluster.pool_of(guest.vmid):
        cluster.pools[pool].vms.remove(guest.vmid)


def _purge(cluster: Cluster, guest: Guest) -> None:
    cluster.ha.forget(guest.sid)
    for id, backup_job in list(cluster.backup_jobs.items()):
        if not backup_job.forget(guest.vmid):
            del cluster.backup_jobs[id]
    for id in [id for id, job in cluster.replication.items() if job.vmid == guest.vmid]:
        del cluster.replication[id]
