"""What a raw write would destroy, stop or take off the network, in plain words.

These become warnings, and a plan is stale once a warning gains a word. So each list is whole and sorted, and no
warning holds a count or a figure that drifts. What `changes/hazards` says of a request is not repeated here.
"""

from collections.abc import Awaitable, Callable

from pve_steward.errors import StewardError
from pve_steward.pve.backups import losses as backups
from pve_steward.pve.guests.losses import data as guests
from pve_steward.pve.guests.losses import power
from pve_steward.pve.network import losses as network
from pve_steward.pve.review.endpoint import UNKNOWN, endpoint_at
from pve_steward.pve.review.loss import Harm, Loss, Request
from pve_steward.pve.review.risk import pattern
from pve_steward.pve.storage import losses as storage

Check = Callable[[Request], Awaitable[list[Loss]]]

BULK = "/cluster/bulk-action/guest"
# What is said in place of the names if they cannot be read.
DISKS = Loss(Harm.DATA, "may destroy disks or snapshots")
VOLUMES = Loss(Harm.DATA, "may destroy all volumes on it")
BACKUPS = Loss(Harm.DATA, "may delete backups")
STOPS = Loss(Harm.SERVICE, "may stop guests")
STALLS = Loss(Harm.SERVICE, "may take storage from guests")
CUTS_OFF = Loss(Harm.SERVICE, "may take guests off the network")

_TABLE: list[tuple[str, Check, Loss]] = [
    (r"DELETE G", guests.guest_deletion, Loss(Harm.DATA, "destroys the guest with its disks and snapshots")),
    (r"POST N/(qemu|lxc)", guests.overwrite, DISKS),
    (r"POST G/remote_migrate", guests.remote_migration, DISKS),
    (
        r"POST G/snapshot/[^/]+/rollback",
        guests.rollback,
        Loss(Harm.DATA, "stops the guest and discards its newer data"),
    ),
    (r"DELETE G/snapshot/[^/]+", guests.snapshot_deletion, DISKS),
    (r"(PUT|POST) G/config|PUT G/unlink", guests.disk_removal, DISKS),
    (r"POST G/move_(disk|volume)", guests.disk_move, DISKS),
    (r"DELETE S/content/.+", storage.volume_deletion, Loss(Harm.DATA, "destroys a volume of a guest")),
    (r"(PUT|DELETE) /cluster/replication/[^/]+", storage.replica_removal, DISKS),
    (r"DELETE N/(disks/(zfs|lvm|lvmthin|directory)|ceph/pool)/[^/]+", storage.pool_destruction, VOLUMES),
    (r"PUT N/disks/wipedisk", storage.disk_wipe, Loss(Harm.DATA, "wipes a disk and the data on it")),
    (r"(PUT|DELETE) /storage/[^/]+", storage.storage_withdrawal, STALLS),
    (r"POST N/ceph/(stop|restart)|DELETE N/ceph/(osd|mon|mds)/[^/]+", storage.ceph_outage, STALLS),
    (r"PUT /cluster/ceph/flags(/pause)?", storage.ceph_outage, STALLS),
    (r"DELETE S/prunebackups", backups.pruning, BACKUPS),
    (r"PUT /storage/[^/]+", backups.storage_retention, BACKUPS),
    (r"POST N/vzdump", backups.backup_run, BACKUPS),
    (r"POST /cluster/backup", backups.new_job, BACKUPS),
    (r"POST G/(status/\w+|agent(/[\w-]+)?)", power.guest_power, STOPS),
    (rf"POST (N/stopall|{BULK}/shutdown)", power.bulk_shutdown, STOPS),
    (rf"POST (N/suspendall|{BULK}/suspend)", power.bulk_suspension, STOPS),
    (rf"POST (N/migrateall|{BULK}/migrate)", power.bulk_migration, STOPS),
    (r"POST N/lxc/[^/]+/migrate", power.container_migration, STOPS),
    (r"POST N/status", power.node_power, STOPS),
    (r"POST N/services/(corosync|pve-cluster)/(stop|restart)", power.cluster_service, STOPS),
    (r"POST N/services/lxcfs/(stop|restart)", power.container_service, STOPS),
    (r"DELETE /cluster/config/nodes/[^/]+", power.node_removal, STOPS),
    (r"POST /cluster/ha/resources|PUT /cluster/ha/resources/[^/]+", power.ha_state, STOPS),
    (r"POST /cluster/ha/resources/[^/]+/(migrate|relocate)", power.ha_move, STOPS),
    (r"(POST|PUT) /cluster/ha/(rules|groups)(/[^/]+)?", power.ha_placement, STOPS),
    (r"(PUT|POST) G/config", network.nic_edit, CUTS_OFF),
    (r"(PUT|DELETE) N/network/[^/]+", network.interface_edit, CUTS_OFF),
    (r"PUT N/network", network.network_reload, CUTS_OFF),
    (r"(PUT|DELETE) /cluster/sdn/(zones/[^/]+|vnets/[^/]+(/subnets/[^/]+)?)", network.sdn_edit, CUTS_OFF),
    (r"PUT /cluster/sdn", network.sdn_reload, CUTS_OFF),
]
CHECKS = [(pattern(request), check, unnamed) for request, check, unnamed in _TABLE]


async def find_losses(request: Request) -> list[Loss]:
    """Worst first."""
    losses = []
    endpoint = endpoint_at(request.method, request.path)
    old = [(check, unnamed) for rule, check, unnamed in CHECKS if rule.fullmatch(f"{request.method} {request.path}")]
    for check, unnamed in old if endpoint is UNKNOWN else endpoint.losses:
        try:
            losses += await check(request)
        except StewardError as error:
            losses.append(Loss(unnamed.harm, f"{unnamed.what}, which could not be named ({error.code})"))
            request.cluster.warnings.unseen("what this would affect", error)
    return sorted({loss.what: loss for loss in losses}.values(), key=lambda loss: loss.harm)
