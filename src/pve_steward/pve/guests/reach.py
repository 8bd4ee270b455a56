"""Whom the making or editing of a guest reaches."""

from collections.abc import Iterable

from msgspec.structs import replace

from pve_steward.errors import invalid
from pve_steward.gate.plan import Step
from pve_steward.pve.client.devices import DISK_KEY, storage_of, volume_of
from pve_steward.pve.client.paths import GUEST_PATH
from pve_steward.pve.guests.decisions.settings import is_new_volume, is_privileged
from pve_steward.pve.inventory.ids import is_image
from pve_steward.pve.inventory.reads import Container, Guest, Vm
from pve_steward.pve.review.endpoint import Params
from pve_steward.pve.review.reach import Asked, Reach, guest_ids, moves_to
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import is_set, parse_properties, split_list


async def of_creation(reach: Reach, asked: Asked) -> None:
    params = asked.params
    guest = _new_guest(asked.path.rpartition("/")[2], params.get("vmid"), asked.in_path["node"], params)
    if is_set(params.get("force")):
        reach.guests.add(guest.vmid)
    else:
        reach.created = guest
    reach.opaque |= is_privileged(params)  # Its root is the host's.
    _volumes(reach, params)


async def of_clone(reach: Reach, asked: Asked) -> None:
    found, params = GUEST_PATH.match(asked.path), asked.params
    if found is None:
        return
    reach.sources.add(int(found["vmid"]))
    source = asked.inventory.by_id.get(int(found["vmid"]))
    node = str(params.get("target", found["node"]))
    reach.nodes.add(node)
    reach.created = _new_guest(found["kind"], params.get("newid"), node, {"tags": source and source.tags, **params})


async def of_edit(reach: Reach, asked: Asked) -> None:
    params = asked.params
    _volumes(reach, params)
    removed = split_list(params.get("delete"))
    for key, attribute in (("name", "name"), ("hostname", "name"), ("tags", "tags")):
        if key in params or key in removed:
            reach.changes[attribute] = " ".join(split_list(params.get(key))) or None


async def with_target_guest(reach: Reach, asked: Asked) -> None:
    reach.guests |= guest_ids(asked.params.get("target-vmid"))


async def of_bulk_action(reach: Reach, asked: Asked) -> None:
    """The guests in `vms`, or else all of the node or the cluster."""
    listed, node = guest_ids(asked.params.get("vms")), node_of(asked.path)
    reach.others |= listed or {guest.vmid for guest in asked.inventory.guests if node in (None, guest.node)}
    reach.sweeps = not listed
    moves_to(reach, asked.params.get("target"))


def all_that_run_there(step: Step, running: Iterable[Guest]) -> set[int]:
    """On the node in its path, or anywhere if it has none."""
    return {guest.vmid for guest in running if node_of(step.path) in (None, guest.node)}


def _new_guest(kind: str, vmid: object, node: str, params: Params) -> Guest:
    ids = guest_ids(vmid)
    if len(ids) != 1:
        raise invalid("The new guest needs one ID.", "describe_cluster shows the next free one.")
    name, tags, pool = (
        " ".join(split_list(value)) or None
        for value in (params.get("name", params.get("hostname")), params.get("tags"), params.get("pool"))
    )
    return replace((Vm if kind == "qemu" else Container)(vmid=ids.pop()), node=node, name=name, tags=tags, pool=pool)


def _volumes(reach: Reach, params: Params) -> None:
    disks = [value for key, value in params.items() if DISK_KEY.fullmatch(key) or key in ("cdrom", "vmstate")]
    attached = [volume_of(disk) for disk in disks]
    imported = [parse_properties(disk).get("import-from") for disk in disks]
    copied = [str(volume) for volume in (*imported, params.get("archive"), params.get("ostemplate")) if volume]
    for volume in (*attached, *copied):
        if storage := storage_of(volume):
            reach.storages.add(storage)
        reach.opaque |= volume.startswith("/")
    reach.attached = [
        volume
        for volume in attached
        if volume not in ("", "cdrom") and not is_new_volume(volume) and not is_image(volume)
    ]
    reach.copied = [volume for volume in copied if not is_image(volume)]
