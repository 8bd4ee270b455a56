"""Actions on all of a node's guests, or on the node itself."""

from collections.abc import Callable

from ..call import Call
from ..endpoints import route
from ..formats import NODE, VMID
from ..guests import migration, power
from ..params import Params, array, boolean, choice, integer, required, split_list, string
from ..privileges import needs
from ..state.access import ROOT
from ..state.guests import Guest
from ..tasks import Steps, Task
from .guests.migrate import check_target, start_migration

_REBOOT = 5  # in `task_seconds`
_WORKERS = integer("How many at once.", minimum=1, maximum=64)
_ON_NODE: Params = {"vms": string("Only these guests.", format="pve-vmid-list")}
_IN_CLUSTER: Params = {"vms": array(VMID, "Only these guests."), "maxworkers": _WORKERS, "max-workers": _WORKERS}
_SHUTDOWN: Params = {
    "force-stop": boolean("Stop those still running after the timeout; the default."),
    "timeout": integer("Seconds to wait for each."),
}
_MIGRATE: Params = {"target": required(NODE), "with-local-disks": boolean("Copy local disks too.")}


def _each(call: Call, type: str, privilege: str, act: Callable[[Guest], Task | None]) -> Task:
    """A task that starts one for each chosen guest. Their failures are logged, and are not its own.

    Power calls pass over guests under HA unless `vms` names them.
    """
    on_node, listed = "node" in call.params, call.get("vms")
    vmids = set(map(int, split_list(listed) if on_node else listed or ()))
    for path in [f"/vms/{vmid}" for vmid in vmids] or ["/"]:
        call.rights.require(path, privilege)

    def work(task: Task) -> Steps:
        yield 1
        chosen = [
            guest
            for vmid, guest in sorted(call.sim.guests.items())
            if (not vmids or vmid in vmids) and call.get("node", guest.node) == guest.node
        ]
        children = [child for guest in chosen if call.sim.nodes[guest.node].online and (child := act(guest))]
        while any(child.running for child in children):
            yield 1
        task.log += [f"{child.type} {child.id} failed: {child.status}" for child in children if child.failed]

    return call.task(type if on_node else f"bulk-{call.path.rpartition('/')[2]}", "", work)


def _child(call: Call, guest: Guest, action: str, steps: Callable[[Task], Steps]) -> Task:
    def work(task: Task) -> Steps:
        yield from steps(task)

    return call.sim.tasks.start(guest.node, power.task_type(guest, action), str(guest.vmid), call.user, work)


@route(
    "POST", "/cluster/bulk-action/guest/start", "Start many guests.", "all", _IN_CLUSTER, versions=(9,), returns="task"
)
@route(
    "POST",
    "/nodes/{node}/startall",
    "Start a node's guests that are set to start at boot.",
    "all",
    {**_ON_NODE, "force": boolean("The others too.")},
    returns="task",
)
def start_all(call: Call) -> Task:
    def act(guest: Guest) -> Task | None:
        due = guest.flag("onboot") or call.get("force") or "node" not in call.params
        if guest.running or guest.template or not due:
            return None
        if resource := call.sim.ha.managing(guest.sid):
            if call.get("vms"):
                resource.state = "started"
            return None
        return power.start_task(call.sim, guest, call.user)

    return _each(call, "startall", "VM.PowerMgmt", act)


@route(
    "POST",
    "/cluster/bulk-action/guest/shutdown",
    "Shut many guests down.",
    "all",
    {**_IN_CLUSTER, **_SHUTDOWN},
    versions=(9,),
    returns="task",
)
@route("POST", "/nodes/{node}/stopall", "Shut a node's guests down.", "all", {**_ON_NODE, **_SHUTDOWN}, returns="task")
def stop_all(call: Call) -> Task:
    timeout, force = call.get("timeout", 180), call.get("force-stop", 1)

    def act(guest: Guest) -> Task | None:
        if resource := call.sim.ha.managing(guest.sid):
            if call.get("vms"):
                resource.state = "stopped"
        elif guest.running:
            return _child(call, guest, "shutdown", lambda task: power.shut_down(call.sim, task, guest, timeout, force))
        return None

    return _each(call, "stopall", "VM.PowerMgmt", act)


@route("POST", "/nodes/{node}/suspendall", "Hibernate a node's VMs.", "all", _ON_NODE, returns="task")
def suspend_all(call: Call) -> Task:
    def act(guest: Guest) -> Task | None:
        if guest.kind == "lxc" or not guest.running or call.sim.ha.managing(guest.sid):
            return None
        return _child(call, guest, "suspend", lambda task: power.hibernate(call.sim, guest, power.state_storage(guest)))

    return _each(call, "suspendall", "VM.PowerMgmt", act)


@route(
    "POST",
    "/cluster/bulk-action/guest/migrate",
    "Move many guests to one node.",
    "all",
    {**_IN_CLUSTER, **_MIGRATE, "online": boolean("Move running guests too.")},
    versions=(9,),
    returns="task",
)
@route(
    "POST",
    "/nodes/{node}/migrateall",
    "Move a node's guests to another.",
    "all",
    {**_ON_NODE, **_MIGRATE, "maxworkers": _WORKERS},
    returns="task",
)
def migrate_all(call: Call) -> Task:
    if "node" in call.params or call["target"] not in call.sim.nodes:
        check_target(call, call["target"])
    how = migration.Migration(call["target"], bool(call.get("with-local-disks")), restart=True)

    def act(guest: Guest) -> Task | None:
        movable = not guest.running or call.get("online") or "node" in call.params
        return start_migration(call, guest, how) if movable and guest.node != how.target else None

    return _each(call, "migrateall", "VM.Migrate", act)


@route(
    "POST",
    "/nodes/{node}/status",
    "Reboot a node or shut it down, whatever runs on it.",
    needs("/nodes/{node}", "Sys.PowerMgmt"),
    {"command": choice("reboot shutdown", "Which of the two.", required=True)},
)
def power_node(call: Call) -> None:
    sim, node = call.sim, call.node

    def its_guests() -> list[Guest]:
        return [guest for guest in sim.guests.values() if guest.node == node.name]

    def go_down() -> None:
        for task in sim.tasks.running():
            if task.node == node.name:
                sim.tasks.stop(task)
        for guest in its_guests():
            power.halt(sim, guest)
        node.online = False
        if call["command"] == "reboot":
            sim.refusing.add(node.name)
            sim.clock.after(_REBOOT * sim.task_seconds, come_up)

    def come_up() -> None:
        sim.refusing.discard(node.name)
        node.online, node.booted = True, sim.clock.now()
        sim.tasks.start(node.name, "startall", "", ROOT, start_at_boot)

    def start_at_boot(task: Task) -> Steps:
        while not sim.has_quorum:
            yield 1
        for guest in its_guests():
            if guest.config.get("lock") == "backup":
                del guest.config["lock"]
        due = [each for each in its_guests() if each.flag("onboot") and not each.template]
        starts = [power.start_task(sim, guest, ROOT) for guest in due if not sim.ha.managing(guest.sid)]
        while any(start.running for start in starts):
            yield 1

    sim.clock.after(sim.task_seconds, go_down)
