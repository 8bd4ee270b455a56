"""Editing a guest's settings and disks."""

from functools import partial

from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY
from pve_steward.pve.guests.decisions.settings import borrows_a_disk, is_ordinary
from pve_steward.pve.guests.losses import data
from pve_steward.pve.guests.reach import of_edit, with_target_guest
from pve_steward.pve.network.losses import nic_edit
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Params, Privilege, usually
from pve_steward.pve.review.loss import MAY_CUT_OFF_GUESTS, MAY_DESTROY_DISKS
from pve_steward.pve.review.reach import only_what_it_names
from pve_steward.wire.properties import is_on, is_set, split_list


def _configure(params: Params) -> Effect:
    no_values = ("digest", "delete", "revert", "background_delay", "" if is_set(params.get("force")) else "force")
    written = {key: value for key, value in params.items() if key not in no_values}
    removed = split_list(params.get("delete")) + split_list(params.get("revert"))
    if {*written, *removed} <= {"description"}:
        return Effect("safe", "configure")
    is_forced = is_set(params.get("force"))
    destroyed = {key for key in removed if key.startswith("unused") or (is_forced and DISK_KEY.fullmatch(key))}
    if destroyed:
        return Effect("destructive", "delete", ("configure",) if {*written, *removed} - {"force", *destroyed} else ())
    ordinary = all(is_ordinary(key, value) or (key == "protection" and is_on(value)) for key, value in written.items())
    only_detaches = all(is_ordinary(key, "socket") for key in removed)
    return Effect("disruptive" if ordinary and only_detaches else "destructive", "configure")


def _unlink(params: Params) -> Effect:
    """It is an edit that deletes the keys in `idlist`."""
    others = {key: value for key, value in params.items() if key != "idlist"}
    return _configure({**others, "delete": params.get("idlist")})


def _move_disk(params: Params) -> Effect:
    gives_up_data = is_set(params.get("delete")) or "target-vmid" in params
    return Effect("destructive" if gives_up_data else "disruptive", "configure")


DESTROYS_DATA = Caveat(
    "Removing an unused disk, or any disk with force=1, destroys its data.",
    when=lambda params: is_on(params.get("force")) or "unused" in f"{params.get('delete')} {params.get('idlist')}",
)
NEEDS_DISK_PRIVILEGE = Privilege("/vms/{vmid}", ["VM.Config.Disk"])

_configuration = partial(
    Endpoint,
    effect=_configure,
    borrows_a_disk=borrows_a_disk,
    reach=of_edit,
    privilege=Privilege(
        "/vms/{vmid}",
        [
            "VM.Config.Options",
            "VM.Config.CPU",
            "VM.Config.Memory",
            "VM.Config.Disk",
            "VM.Config.Network",
            "VM.Config.CDROM",
            "VM.Config.Cloudinit",
            "VM.Config.HWType",
        ],
    ),
    takes_guest_digest=True,
    notes_field="description",
    caveats=[
        Caveat(
            "A disk or NIC is replaced whole: options left out are lost, and a NIC without its MAC gets a new one.",
            when=lambda params: any(DISK_KEY.fullmatch(key) or NIC_KEY.fullmatch(key) for key in params),
        ),
        Caveat(
            "On a running guest, what cannot be applied live waits for a restart; its `pending` path shows that.",
            when=lambda params: not params.keys() <= {"description", "tags", "onboot", "protection", "digest"},
        ),
        DESTROYS_DATA,
    ],
    losses=[LossCheck(data.disk_removal, MAY_DESTROY_DISKS), LossCheck(nic_edit, MAY_CUT_OFF_GUESTS)],
    tool="configure_guest",
)
CONFIGURE = _configuration(["PUT /nodes/{node}/qemu/{vmid}/config", "PUT /nodes/{node}/lxc/{vmid}/config"])
CONFIGURE_AS_TASK = _configuration(["POST /nodes/{node}/qemu/{vmid}/config"], starts_task=True)
CONFIG_EDITS = (CONFIGURE, CONFIGURE_AS_TASK)

UNLINK = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/unlink"],
    effect=_unlink,
    reach=only_what_it_names,
    caveats=[DESTROYS_DATA],
    losses=[LossCheck(data.disk_removal, MAY_DESTROY_DISKS)],
    tool="configure_disk",
)
RESIZE = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/resize", "PUT /nodes/{node}/lxc/{vmid}/resize"],
    effect=usually("disruptive", "configure", harmless=["disk", "size", "digest"]),
    reach=only_what_it_names,
    privilege=NEEDS_DISK_PRIVILEGE,
    takes_guest_digest=True,
    caveats=[Caveat("A size without a unit means bytes.", when=lambda params: str(params.get("size"))[-1:].isdigit())],
    starts_task=True,
    tool="configure_disk",
)
MOVE_DISK = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/move_disk", "POST /nodes/{node}/lxc/{vmid}/move_volume"],
    effect=_move_disk,
    reach=with_target_guest,
    privilege=NEEDS_DISK_PRIVILEGE,
    takes_guest_digest=True,
    losses=[LossCheck(data.disk_move, MAY_DESTROY_DISKS)],
    starts_task=True,
    tool="configure_disk",
)
REGENERATE_CLOUD_INIT = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/cloudinit"],
    effect=usually("disruptive", "configure", harmless=["digest"]),
    reach=only_what_it_names,
)
