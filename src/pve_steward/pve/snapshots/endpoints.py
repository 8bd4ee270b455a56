"""Snapshots of VMs and containers."""

from pve_steward.pve.guests.losses import data
from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck, Params, Privilege, Shows, usually
from pve_steward.pve.review.loss import MAY_DESTROY_DISKS, Harm, Loss
from pve_steward.pve.review.reach import only_what_it_names
from pve_steward.wire.properties import is_set


def _rollback(params: Params) -> Effect:
    return Effect("destructive", "rollback", ("start",) if is_set(params.get("start")) else ())


LIST = Endpoint(
    ["GET /nodes/{node}/qemu/{vmid}/snapshot", "GET /nodes/{node}/lxc/{vmid}/snapshot"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    tool="list_snapshots",
)
DETAILS = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}",
        "GET /nodes/{node}/lxc/{vmid}/snapshot/{snapname}",
        "GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
        "GET /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
CREATE = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/snapshot", "POST /nodes/{node}/lxc/{vmid}/snapshot"],
    effect=usually("safe", "snapshot", harmless=["snapname", "description", "vmstate"]),
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.Snapshot"]),
    starts_task=True,
    tool="create_snapshot",
)
EDIT = Endpoint(
    [
        "PUT /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
        "PUT /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config",
    ],
    effect=usually("safe", "configure", harmless=["description"]),
    reach=only_what_it_names,
    notes_field="description",
)
ROLLBACK = Endpoint(
    [
        "POST /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback",
        "POST /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/rollback",
    ],
    effect=_rollback,
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.Snapshot", "VM.Snapshot.Rollback"]),
    losses=[LossCheck(data.rollback, Loss(Harm.DATA, "stops the guest and discards its newer data"))],
    starts_task=True,
    tool="rollback_snapshot",
)
DELETE = Endpoint(
    [
        "DELETE /nodes/{node}/qemu/{vmid}/snapshot/{snapname}",
        "DELETE /nodes/{node}/lxc/{vmid}/snapshot/{snapname}",
    ],
    effect=Effect("destructive", "delete"),
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.Snapshot"]),
    losses=[LossCheck(data.snapshot_deletion, MAY_DESTROY_DISKS)],
    starts_task=True,
    tool="delete_snapshots",
)
