"""Moving guests to another node or cluster."""

from functools import partial

from pve_steward.pve.guests.losses import data, power
from pve_steward.pve.guests.reach import all_that_run_there, of_bulk_action, with_target_guest
from pve_steward.pve.migration.end_states import until_moved
from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck, Privilege, Shows, usually
from pve_steward.pve.review.loss import MAY_DESTROY_DISKS, MAY_STOP_GUESTS
from pve_steward.pve.review.reach import Asked, Reach, moves_to, only_what_it_names
from pve_steward.wire.properties import is_on


async def _to_its_target(reach: Reach, asked: Asked) -> None:
    moves_to(reach, asked.params.get("target"))


async def _beyond_the_cluster(reach: Reach, asked: Asked) -> None:
    await with_target_guest(reach, asked)
    reach.opaque = True


PRECONDITIONS = Endpoint(
    ["GET /nodes/{node}/qemu/{vmid}/migrate", "GET /nodes/{node}/lxc/{vmid}/migrate"],
    shows=Shows.OTHER_NODES,
    target_is_node=True,
)

_migration = partial(
    Endpoint,
    effect=usually(
        "disruptive",
        "migrate",
        harmless=[
            "target",
            "online",
            "restart",
            "timeout",
            "bwlimit",
            "targetstorage",
            "target-storage",
            "with-local-disks",
            "with-conntrack-state",
        ],
    ),
    reach=_to_its_target,
    privilege=Privilege("/vms/{vmid}", ["VM.Migrate"]),
    target_is_node=True,
    starts_task=True,
    end_state=until_moved,
    tool="migrate_guests",
)
MIGRATE_VM = _migration(
    ["POST /nodes/{node}/qemu/{vmid}/migrate"],
    migrates_live=lambda params: is_on(params.get("online")),
)
MIGRATE_CONTAINER = _migration(
    ["POST /nodes/{node}/lxc/{vmid}/migrate"],
    losses=[LossCheck(power.container_migration, MAY_STOP_GUESTS)],
)
MIGRATIONS = (MIGRATE_VM, MIGRATE_CONTAINER)

_bulk_migration = partial(
    Endpoint,
    effect=Effect("disruptive", "migrate"),
    reach=of_bulk_action,
    unsettles=all_that_run_there,
    target_is_node=True,
    losses=[LossCheck(power.bulk_migration, MAY_STOP_GUESTS)],
    starts_task=True,
    tool="migrate_guests",
)
MIGRATE_ALL = _bulk_migration(["POST /nodes/{node}/migrateall"], subtasks=["qmigrate", "vzmigrate"])
BULK_MIGRATE = _bulk_migration(
    ["POST /cluster/bulk-action/guest/migrate"],
    migrates_live=lambda params: is_on(params.get("online")),
)
TO_ANOTHER_CLUSTER = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/remote_migrate", "POST /nodes/{node}/lxc/{vmid}/remote_migrate"],
    effect=Effect("destructive", "migrate"),
    reach=_beyond_the_cluster,
    losses=[LossCheck(data.remote_migration, MAY_DESTROY_DISKS)],
    starts_task=True,
)
CONNECTION_STATE_HELPER = Endpoint(["POST /nodes/{node}/qemu/{vmid}/dbus-vmstate"], reach=only_what_it_names)
