"""Whom a request reaches: directly, as a source, or through a node, a pool, a volume or a job."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pve_steward.errors import invalid, shorten
from pve_steward.gate.facts import MISSING, Observation
from pve_steward.gate.plan import Step
from pve_steward.pve.backups.reads.jobs import edited_job
from pve_steward.pve.client.devices import DISK_KEY, storage_of, volume_of
from pve_steward.pve.client.paths import GUEST_PATH, STORAGE_PATH
from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.ids import is_image, owner_of, volume_name
from pve_steward.pve.inventory.reads import Container, Guest, Inventory, Vm
from pve_steward.pve.review.endpoint import UNKNOWN, endpoint_of, path_values
from pve_steward.pve.review.risk import hands_over_the_host, is_new_volume, is_privileged, pattern
from pve_steward.pve.storage.reads.holdings import Use
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.paths import api_path, node_of
from pve_steward.wire.properties import is_set, parse_properties, split_list
from pve_steward.wire.reader import Reader

Params = Mapping[str, Any]

STORAGE_KEYS = (
    "storage",
    "targetstorage",
    "target-storage",
    "statestorage",
    "vmstatestorage",
    "import-working-storage",
)
REACHES_NO_GUEST = pattern(
    r"\w+ (N/(apt/update|aplinfo|wakeonlan|subscription|certificates/.*|scan/.*|query-[\w-]+)"
    r"|S/(download-url|oci-registry-pull)|/cluster/(acme|notifications)/.*)|POST /pools"
)


@dataclass
class Reach:
    guests: set[int] = field(default_factory=set)
    """Named by the request. They must exist, and their config is watched."""
    others: set[int | None] = field(default_factory=set)
    """Reached indirectly, or owners of what it touches. They may be gone; None is an owner that cannot be told."""
    sources: set[int | None] = field(default_factory=set)
    """Copied from."""
    owners: dict[str, int | None] = field(default_factory=dict)
    """Whose each volume is that it attaches. One that another guest holds counts as that guest's."""
    attached: list[str] = field(default_factory=list)
    """Existing disks that it gives to a guest. For these three lists, `Holders` finds the guests."""
    changed: list[str] = field(default_factory=list)
    """Disks and backups that it edits or deletes by their ID."""
    copied: list[str] = field(default_factory=list)
    """Disks and backups that it copies from."""
    losses: list[Use] = field(default_factory=list)
    """Where a guest other than the one in the request holds a volume that it deletes."""
    nodes: set[str] = field(default_factory=set)
    storages: set[str] = field(default_factory=set)
    changes: dict[str, Any] = field(default_factory=dict)
    """What it does to the name, tags, pool or node of those it reaches."""
    created: Guest | None = None
    sweeps: bool = False
    """It reaches whatever guests are there, those that the token cannot see included."""
    opaque: bool = False
    """It could reach guests in a way that cannot be attributed."""


@dataclass
class Asked:
    """A request whose reach is to be found, and the whole cluster, with all that `allow` hides."""

    method: str
    path: str
    params: Params
    """Without those that are None."""
    scoped: ScopedInventory
    seen: Observation
    """For further reads. Each is made once for a plan, and again before each step."""
    api: Reader

    @property
    def inventory(self) -> Inventory:
        return self.scoped.whole

    @property
    def in_path(self) -> dict[str, str]:
        """By the names of the placeholders."""
        return path_values(self.method, self.path)


async def only_what_it_names(reach: Reach, asked: Asked) -> None:
    """The guest, node and storages in its path and parameters, if it has any."""


def guest_ids(text: object) -> set[int]:
    """IDs from `100,101`, `vm:100` or the replication job `100-0`."""
    ids = set()
    for word in split_list(text):
        found = re.fullmatch(r"(?:vm:|ct:)?([0-9]{1,9})(?:-[0-9]+)?", word)
        if not found:
            raise invalid(f"'{shorten(word, 40)}' is not a guest ID.", "Give the number.")
        ids.add(int(found[1]))
    return ids


async def reach_of(step: Step, scoped: ScopedInventory, seen: Observation, api: Reader) -> Reach:
    inventory = scoped.whole
    params = {name: value for name, value in step.params.items() if value is not None}
    reach = _named_places(step.path, params)
    request = f"{step.method} {step.path}"
    if (endpoint := endpoint_of(step)) is not UNKNOWN:
        if found := GUEST_PATH.match(step.path):
            reach.guests.add(int(found["vmid"]))
        if endpoint.reach:
            await endpoint.reach(reach, Asked(step.method, step.path, params, scoped, seen, api))
        reach.opaque |= endpoint.reach is None
    elif pattern(r"POST N/(qemu|lxc)").fullmatch(request):
        _creation(reach, step.path, params)
    elif GUEST_PATH.match(step.path):
        _guest(reach, step.path, params, inventory)
    elif (found := STORAGE_PATH.fullmatch(step.path)) and found["volume"] and step.method != "POST":
        if not is_image(found["volume"]):
            reach.changed.append(f"{found['storage']}:{volume_name(found['volume'])}")
    elif pattern(r"POST S/content|DELETE S/prunebackups").fullmatch(request) and "vmid" in params:
        reach.others |= guest_ids(params["vmid"])
    elif pattern(r"GET S/file-restore/list").fullmatch(request):
        reach.sources.add(owner_of(str(params.get("volume"))))
    elif pattern(r"POST N/vzdump").fullmatch(request):
        # The node's vzdump.conf may name another storage than `local`.
        defaults = params if "storage" in params else await seen.read(f"{step.path}/defaults", {})
        reach.storages.add(str(defaults.get("storage", "local") if isinstance(defaults, dict) else "local"))
        members = _backup_members({**params, "node": node_of(step.path)}, inventory)
        reach.guests |= members if "vmid" in params else set()
        reach.others |= members
        reach.sweeps = "vmid" not in params
    elif step.path == "/cluster/backup" or step.path.startswith("/cluster/backup/"):
        await _backup_job(reach, step, params, inventory, seen)
    elif pattern(r"POST (N/(start|stop|suspend|migrate)all|/cluster/bulk-action/guest/\w+)").fullmatch(request):
        on_node = {guest.vmid for guest in inventory.guests if node_of(step.path) in (None, guest.node)}
        reach.others |= guest_ids(params.get("vms")) or on_node
        reach.sweeps = not guest_ids(params.get("vms"))
        moves_to(reach, params.get("target"))
    elif pattern(r"POST N/status").fullmatch(request):
        reach.others |= await _running_on(step.path.removesuffix("/status"), seen)
        reach.sweeps = True
    elif found := pattern(r"/cluster/(?:ha/resources|replication)(?:/([^/]+)(?:/\w+)?)?").fullmatch(step.path):
        reach.others |= guest_ids(found[1] or params.get("sid") or params.get("id"))
        reach.nodes.update(split_list(params.get("target")))
        reach.opaque |= "group" in params
        moves_to(reach, params.get("node"))
    elif found := pattern(r"POST N/replication/([^/]+)/schedule_now").fullmatch(request):
        reach.others |= guest_ids(found[1])
    elif found := pattern(r"DELETE N/tasks/([^/]+)").fullmatch(request):
        upid = parse_upid(found[1])
        number = upid.id.partition("@")[0] if upid else ""
        reach.others.add(int(number) if re.fullmatch("[0-9]{1,9}", number) else None)
    elif found := re.fullmatch(r"PUT /pools(?:/([^/]+))?", request):
        reach.others |= guest_ids(params.get("vms"))
        reach.changes["pool"] = None if is_set(params.get("delete")) else found[1] or str(params.get("poolid"))
    else:
        is_node_command = step.method == "SSH"
        reach.opaque |= not is_node_command and not REACHES_NO_GUEST.fullmatch(request)
    return reach


def _named_places(path: str, params: Params) -> Reach:
    reaches_host = any(hands_over_the_host(key, value) for key, value in params.items()) or path.endswith("/monitor")
    reach = Reach(opaque=reaches_host or "target-endpoint" in params)
    if node := node_of(path):
        reach.nodes.add(node)
    if found := STORAGE_PATH.match(path):
        reach.storages.add(found["storage"])
    if not path.startswith("/storage"):
        # A mapping reads `source:target`, and `1` keeps each disk on the storage of the same name.
        mapped = (word.rpartition(":")[2] for key in STORAGE_KEYS for word in split_list(params.get(key)))
        reach.storages.update(name for name in mapped if name != "1")
    for key in params.keys() & {"fleecing", "cicustom"}:
        reach.storages.update(re.findall(r"storage=([^,]+)" if key == "fleecing" else r"=([^,:]+):", str(params[key])))
    return reach


def moves_to(reach: Reach, node: object) -> None:
    if node is not None:
        reach.nodes.add(str(node))
        reach.changes["node"] = str(node)


def _guest(reach: Reach, path: str, params: Params, inventory: Inventory) -> None:
    found = GUEST_PATH.match(path)
    assert found
    vmid, call = int(found["vmid"]), path[found.end() :]
    reach.guests.add(vmid)
    if call == "/clone":
        reach.sources.add(vmid)
        source = inventory.by_id.get(vmid)
        node = str(params.get("target", found["node"]))
        reach.nodes.add(node)
        reach.created = _new_guest(found["kind"], params.get("newid"), node, {"tags": source and source.tags, **params})
    elif call == "/migrate":
        moves_to(reach, params.get("target"))
    elif call == "/config":
        _volumes(reach, params)
        removed = split_list(params.get("delete"))
        for key, attribute in (("name", "name"), ("hostname", "name"), ("tags", "tags")):
            if key in params or key in removed:
                reach.changes[attribute] = " ".join(split_list(params.get(key))) or None
    elif "target-vmid" in params:
        reach.guests |= guest_ids(params["target-vmid"])


def _creation(reach: Reach, path: str, params: Params) -> None:
    guest = _new_guest(path.rpartition("/")[2], params.get("vmid"), node_of(path) or "", params)
    if is_set(params.get("force")):
        reach.guests.add(guest.vmid)
    else:
        reach.created = guest
    reach.opaque |= is_privileged(params)  # Its root is the host's.
    _volumes(reach, params)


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


def _backup_members(job: Params, inventory: Inventory) -> set[int]:
    """As Proxmox selects: a pool, else a list, else all. `exclude` counts only for all."""
    guests = [guest for guest in inventory.guests if job.get("node") in (None, guest.node)]
    if pool := job.get("pool"):
        # A pool may be hidden from the token, so only a visible one narrows the selection.
        return {guest.vmid for guest in guests if pool == guest.pool or pool not in inventory.pools}
    return guest_ids(job.get("vmid")) or {guest.vmid for guest in guests} - guest_ids(job.get("exclude"))


async def _backup_job(reach: Reach, step: Step, params: Params, inventory: Inventory, seen: Observation) -> None:
    before = {} if step.method == "POST" else await seen.read(step.path, {})
    if before is MISSING or not isinstance(before, dict):
        reach.opaque = True
        return
    after = edited_job(before, params)
    was, will_be = (_backup_members(before, inventory) if before else set()), _backup_members(after, inventory)
    edited = {*params, *split_list(params.get("delete"))} - {"delete"}
    only_members = step.method == "PUT" and edited <= {"vmid", "exclude", "all", "pool"}
    reach.others |= was ^ will_be if only_members else was | will_be
    only_some = only_members and all(before.get(key) == after.get(key) for key in ("all", "pool"))
    is_listed = all(job.get("vmid") for job in (before, after) if job)
    reach.sweeps = not is_listed and not (only_some and not before.get("vmid"))
    reach.nodes.update(split_list(params.get("node")))
    reach.storages.update(str(job.get("storage", "local")) for job in (before, after) if job)


async def _running_on(node_path: str, seen: Observation) -> set[int]:
    """From the node itself: the inventory would miss a guest that started seconds ago."""
    running = set()
    for kind in ("qemu", "lxc"):
        rows = await seen.read(node_path + api_path(kind), {})
        if not isinstance(rows, list) or not all(isinstance(row, dict) and "vmid" in row for row in rows):
            raise not_proxmox(f"{node_path}/{kind} is not a list of guests")
        for row in rows:
            if row.get("status") != "stopped":
                running |= guest_ids(row.get("vmid"))
    return running
