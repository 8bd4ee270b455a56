"""Snapshots."""

from typing import Any

from ...call import Call
from ...errors import ApiError
from ...guests import devices, power, volumes
from ...guests.keys import family
from ...guests.locks import check_writable, hold_file_for_cleanup, locked, wait_for_file
from ...params import boolean, choice, required, string
from ...state.guests import Config, Guest, Snapshot
from ...tasks import Steps, Task
from . import guest_route

SNAPNAME = string("Name of a snapshot.", format="pve-configid", max_length=40)
_NAMED = {"snapname": required(SNAPNAME)}
_DESCRIPTION = {"description": string("Notes on the snapshot.")}
_NOT_KEPT = ("lock", "parent", "description", "unused")


def snapshot_named(guest: Guest, name: str) -> Snapshot:
    if name not in guest.snapshots:
        raise ApiError(f"snapshot '{name}' does not exist")
    return guest.snapshots[name]


def _facts(snapshot: Snapshot) -> dict[str, Any]:
    facts = {"snaptime": snapshot.snaptime, "description": snapshot.description}
    return facts | ({"parent": snapshot.parent} if snapshot.parent else {})


def snapshot_config(guest: Guest, name: str) -> Config:
    snapshot = snapshot_named(guest, name)
    return snapshot.config | _facts(snapshot)


def _supports(call: Call, config: Config, feature: str, of_snapshot: bool = False) -> bool:
    return all(volumes.has_feature(call.sim, disk, feature, of_snapshot) for disk in volumes.data_disks(config))


@guest_route("GET", "/snapshot", "List a {guest}'s snapshots.", "VM.Audit", returns="array")
def list_snapshots(call: Call) -> list[dict[str, Any]]:
    guest = call.guest
    rows = [
        {"name": name, **_facts(snapshot), **({"vmstate": int(snapshot.vmstate)} if guest.kind == "qemu" else {})}
        for name, snapshot in reversed(guest.snapshots.items())
    ]
    here = {"name": "current", "description": "You are here!", "running": int(guest.running), "digest": guest.digest}
    return [*rows, here | ({"parent": guest.config["parent"]} if "parent" in guest.config else {})]


@guest_route(
    "POST",
    "/snapshot",
    "Take a snapshot of a {guest}.",
    "VM.Snapshot",
    _NAMED | _DESCRIPTION,
    qemu={"vmstate": boolean("Save the memory too.")},
)
def create(call: Call) -> Task:
    name = call["snapname"]
    if name in ("current", "pending" if call.kind == "qemu" else "vzdump"):
        raise ApiError(f"unable to use snapshot name '{name}' (reserved name)")
    guest = call.guest

    def work(task: Task) -> Steps:
        yield from wait_for_file(task, guest)
        if guest.template:
            raise ApiError("you can't take a snapshot if it's a template")
        guest.check_unlocked()
        if call.get("vmstate") and (blockers := devices.state_blockers(guest)):
            raise ApiError(f"Cannot live-migrate, snapshot (with RAM), or hibernate a VM with: {', '.join(blockers)}")
        if name in guest.snapshots:
            raise ApiError(f"snapshot name '{name}' already used")
        if not _supports(call, guest.config, "snapshot"):
            raise ApiError("snapshot feature is not available")
        check_writable(call.sim, guest)
        with locked(guest, "snapshot"):
            yield 1
        for disk in volumes.data_disks(guest.config):
            volumes.storage_of(call.sim, disk).activate(guest.node)
        config = {key: value for key, value in guest.config.items() if family(key) not in _NOT_KEPT}
        with_memory = bool(call.get("vmstate")) and guest.running
        if with_memory:
            size = 2 * guest.memory
            config["vmstate"] = volumes.allocate(
                call.sim, guest, power.state_storage(guest), size, suffix=f"state-{name}"
            )
        taken, parent = int(call.sim.clock.now()), guest.config.get("parent")
        guest.snapshots[name] = Snapshot(taken, config, call.get("description", ""), parent, with_memory)
        guest.config["parent"] = name

    return call.task(power.task_type(guest, "snapshot"), guest.vmid, work)


@guest_route(
    "DELETE",
    "/snapshot/{snapname}",
    "Delete a snapshot of a {guest}.",
    "VM.Snapshot",
    {**_NAMED, "force": boolean("Forget it even if its data cannot be removed.")},
)
def delete(call: Call) -> Task:
    guest, name = call.guest, call["snapname"]

    def work(task: Task) -> Steps:
        yield from wait_for_file(task, guest)
        guest.check_unlocked()
        snapshot = snapshot_named(guest, name)
        check_writable(call.sim, guest)
        with locked(guest, "snapshot-delete"):
            yield 1
        del guest.snapshots[name]
        volumes.free(call.sim, guest, snapshot.config.get("vmstate", ""))
        for child in guest.snapshots.values():
            if child.parent == name:
                child.parent = snapshot.parent
        if guest.config.get("parent") == name:
            del guest.config["parent"]
            guest.config |= {"parent": snapshot.parent} if snapshot.parent else {}

    return call.task(power.task_type(guest, "delsnapshot"), guest.vmid, work)


@guest_route(
    "POST",
    "/snapshot/{snapname}/rollback",
    "Stop a {guest} and return it to a snapshot.",
    "VM.Snapshot VM.Snapshot.Rollback",
    {**_NAMED, "start": boolean("Start it afterwards.")},
)
def roll_back(call: Call) -> Task:
    guest, name = call.guest, call["snapname"]

    def work(task: Task) -> Steps:
        yield from wait_for_file(task, guest)
        snapshot = snapshot_named(guest, name)
        for disk in (each for each in volumes.data_disks(snapshot.config) if each.storage):
            storage = volumes.storage_of(call.sim, disk)
            is_zfs = storage.type in ("zfspool", "zfs")
            if (is_zfs or storage.chains_snapshots) and not _is_newest(guest, name):
                volume = disk.volid if is_zfs else disk.volid.partition(":")[2]
                raise ApiError(f"can't rollback, '{name}' is not most recent snapshot on '{volume}'")
        guest.check_unlocked()
        check_writable(call.sim, guest)
        with locked(guest, "rollback"):
            yield 1
        was_running = guest.running
        guest.pending.clear()
        power.halt(call.sim, guest)
        attached = volumes.data_disks(guest.config)
        kept = {key: value for key, value in guest.config.items() if family(key) in _NOT_KEPT}
        guest.config = snapshot.config | kept | {"parent": name}
        guest.config.pop("vmstate", None)
        for disk in attached:
            volumes.keep_as_unused(call.sim, guest, disk)
        if snapshot.vmstate:
            power.boot(call.sim, task, guest)
            if was_running:
                hold_file_for_cleanup(call.sim, guest)
        elif call.get("start"):
            power.start_afterwards(call.sim, guest, call.user)
            if was_running and guest.kind == "qemu" and not call.sim.ha.managing(guest.sid):
                hold_file_for_cleanup(call.sim, guest)

    return call.task(power.task_type(guest, "rollback"), guest.vmid, work)


def _is_newest(guest: Guest, name: str) -> bool:
    # Of two from the same second, the one taken later is the newer.
    return max(reversed(guest.snapshots), key=lambda each: guest.snapshots[each].snaptime) == name


@guest_route(
    "GET",
    "/snapshot/{snapname}/config",
    "Read the configuration that a {guest}'s snapshot holds.",
    "VM.Snapshot VM.Snapshot.Rollback VM.Audit",
    _NAMED,
    returns="object",
)
def read_config(call: Call) -> Config:
    return snapshot_config(call.guest, call["snapname"])


@guest_route(
    "PUT",
    "/snapshot/{snapname}/config",
    "Change the notes on a {guest}'s snapshot.",
    "VM.Snapshot",
    _NAMED | _DESCRIPTION,
    returns="null",
)
def describe(call: Call) -> None:
    call.guest.check_unlocked()
    snapshot = snapshot_named(call.guest, call["snapname"])
    snapshot.description = call.get("description", snapshot.description)


@guest_route(
    "GET",
    "/feature",
    "Tell whether a {guest}'s disks allow snapshots, linked clones or copies.",
    "VM.Audit",
    {"feature": choice("snapshot clone copy", "What to ask about.", required=True), "snapname": SNAPNAME},
    returns="object",
)
def feature(call: Call) -> dict[str, Any]:
    guest = call.guest
    config = snapshot_named(guest, call["snapname"]).config if call.get("snapname") else guest.config
    answer: dict[str, Any] = {"hasFeature": int(_supports(call, config, call["feature"], bool(call.get("snapname"))))}
    if guest.kind == "qemu":
        storages = [volumes.storage_of(call.sim, disk) for disk in guest.disks if disk.storage]
        answer["nodes"] = [
            node
            for node in call.sim.nodes
            if node == guest.node or all(each.shared and each.available_on(node) for each in storages)
        ]
    return answer
