"""Creating, restoring, cloning and deleting guests."""

import re
from collections.abc import Iterable
from functools import partial

from pve_steward.config.settings import Risk
from pve_steward.errors import invalid
from pve_steward.gate.plan import Step
from pve_steward.pve.guests.decisions.settings import (
    CREATION_KEY,
    borrows_a_disk,
    is_ordinary,
    is_privileged,
    is_restore,
    reaches_host,
    starts_when_made,
)
from pve_steward.pve.guests.end_states import until_started_if_asked
from pve_steward.pve.guests.losses import data
from pve_steward.pve.guests.reach import of_clone, of_creation
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.endpoint import Effect, Endpoint, LossCheck, Params, Privilege, usually
from pve_steward.pve.review.loss import MAY_DESTROY_DISKS, Harm, Loss
from pve_steward.pve.review.reach import guest_ids, only_what_it_names
from pve_steward.wire.properties import is_on, is_set

PASSWORD_HASH = re.compile(r"\$([156y]|2[aby])\$[^$]+\$.")


def effect_of_creation(params: Params) -> Effect:
    restores = is_restore(params)
    known = all(
        is_ordinary(key, value)
        or (CREATION_KEY.fullmatch(key) and not reaches_host(key, value))
        or (key, str(value)) in (("features", "nesting=1"), ("force", "0"), ("force", "False"))
        for key, value in params.items()
    )
    starts = starts_when_made(params)
    # A second running guest with the same MACs takes the first one off the network.
    risk: Risk = "disruptive" if restores and starts and not is_on(params.get("unique")) else "safe"
    if not known or borrows_a_disk(params) or is_privileged(params):
        risk = "destructive"
    return Effect(risk, "restore" if restores else "create", ("start",) if starts else ())


def _check_password_is_hashed(params: Params) -> None:
    password = params.get("cipassword")
    if password and not PASSWORD_HASH.match(str(password)):
        raise invalid(
            "Proxmox would keep this `cipassword` in clear, in the VM's config and its backups.",
            "Leave it out, and set it afterwards with configure_guest, or use create_guest.",
        )


def _overwritten(step: Step, running: Iterable[Guest]) -> set[int]:
    return guest_ids(step.params.get("vmid")) if is_set(step.params.get("force")) else set()


# A restore is a creation from a backup.
_creation = partial(
    Endpoint,
    effect=effect_of_creation,
    reach=of_creation,
    privilege=Privilege("/vms/{vmid}", ["VM.Allocate", "VM.Backup"]),
    unsettles=_overwritten,
    losses=[LossCheck(data.overwrite, MAY_DESTROY_DISKS)],
    starts_task=True,
    end_state=until_started_if_asked,
    tool="create_guest",
)
CREATE_VM = _creation(["POST /nodes/{node}/qemu"], check_params=_check_password_is_hashed)
CREATE_CONTAINER = _creation(["POST /nodes/{node}/lxc"])
CREATIONS = (CREATE_VM, CREATE_CONTAINER)

CLONE = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/clone", "POST /nodes/{node}/lxc/{vmid}/clone"],
    effect=usually(
        "safe",
        "create",
        harmless=[
            "newid",
            "name",
            "hostname",
            "description",
            "pool",
            "full",
            "snapname",
            "storage",
            "format",
            "target",
            "bwlimit",
        ],
    ),
    reach=of_clone,
    privilege=Privilege("/vms/{vmid}", ["VM.Clone"]),
    target_is_node=True,
    starts_task=True,
    tool="clone_guest",
)
MAKE_TEMPLATE = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/template", "POST /nodes/{node}/lxc/{vmid}/template"],
    effect=Effect("destructive", "configure"),
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.Allocate"]),
    starts_task=True,
    tool="configure_guest",
)
DELETE = Endpoint(
    ["DELETE /nodes/{node}/qemu/{vmid}", "DELETE /nodes/{node}/lxc/{vmid}"],
    effect=Effect("destructive", "delete"),
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.Allocate"]),
    losses=[LossCheck(data.guest_deletion, Loss(Harm.DATA, "destroys the guest with its disks and snapshots"))],
    starts_task=True,
    tool="delete_guests",
)
