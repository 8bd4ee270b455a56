"""The HA manager: in rounds, it brings each managed guest to the state and the node that were asked for."""

from collections.abc import Callable

from .cluster import Cluster
from .errors import ApiError
from .guests import migration, power
from .params import split_list
from .state.access import ROOT
from .state.guests import Guest
from .state.ha import HaResource, HaRule
from .tasks import Steps, Task

ROUND = 2  # in `task_seconds`
FENCING_SECONDS = 120


def wake(cluster: Cluster) -> None:
    """Schedules a round if there is work for one."""
    if not cluster.ha.round_due and _work(cluster):
        cluster.ha.round_due = True
        cluster.clock.after(ROUND * cluster.task_seconds, lambda: _round(cluster))


def service_state(cluster: Cluster, resource: HaResource) -> str:
    guest = cluster.guests.get(resource.vmid)
    if resource.error or resource.activity:
        return resource.activity or "error"
    if not guest or resource.state == "ignored":
        return resource.state
    if not cluster.nodes[guest.node].online and resource.state == "started":
        return "fence"
    if resource.state == "started":
        return "started" if guest.running else "starting"
    return "request_stop" if guest.running else resource.state


def affinities(cluster: Cluster, sid: str, affinity: str) -> list[Guest]:
    """The other guests that a resource must be with (positive) or apart from (negative)."""
    rules = (rule for rule in _rules(cluster, sid) if rule.affinity == affinity)
    vmids = {int(other.partition(":")[2]) for rule in rules for other in split_list(rule.resources) if other != sid}
    return [cluster.guests[vmid] for vmid in sorted(vmids) if vmid in cluster.guests]


def blockers(cluster: Cluster, resource: HaResource, node: str) -> list[dict[str, str]]:
    apart = [guest.sid for guest in affinities(cluster, resource.sid, "negative") if guest.node == node]
    found = [{"sid": sid, "cause": "resource-affinity"} for sid in apart]
    priorities, strict, _ = _placement(cluster, resource)
    if cluster.version >= 9 and strict and node not in priorities:
        found.append({"sid": resource.sid, "cause": "node-affinity"})
    return found


def request_move(cluster: Cluster, resource: HaResource, node: str) -> None:
    together = (cluster.ha.managing(guest.sid) for guest in affinities(cluster, resource.sid, "positive"))
    for each in filter(None, (resource, *together)):
        each.move_to = node


def check_not_failed(resource: HaResource) -> None:
    if resource.error:
        raise ApiError(f"service '{resource.sid}' in error state, must be disabled and fixed first")


def _rules(cluster: Cluster, sid: str) -> list[HaRule]:
    return [rule for rule in cluster.ha.rules.values() if not rule.disable and sid in split_list(rule.resources)]


def _placement(cluster: Cluster, resource: HaResource) -> tuple[dict[str, int], bool, bool]:
    """Each preferred node's priority, whether others are forbidden, and whether the guest moves back."""
    nodes, strict, failback = "", False, bool(resource.options.get("failback", 1))
    if group := cluster.ha.groups.get(resource.options.get("group", "")):
        nodes, strict, failback = group.nodes, group.restricted, not group.nofailback
    for rule in _rules(cluster, resource.sid):
        if rule.type == "node-affinity":
            nodes, strict = rule.nodes, rule.strict
    entries = (entry.partition(":") for entry in split_list(nodes))
    return {name: int(priority or 0) for name, _, priority in entries}, strict, failback


def _home(cluster: Cluster, resource: HaResource, guest: Guest) -> str:
    """Where the manager wants the guest; where it is, if there is no better node."""
    priorities, strict, failback = _placement(cluster, resource)
    apart = {other.node for other in affinities(cluster, resource.sid, "negative") if other.vmid < guest.vmid}
    usable = [name for name, node in cluster.nodes.items() if node.online and name not in apart]
    usable = [name for name in usable if name in priorities or not strict]
    if not usable or (guest.node in usable and not failback):
        return guest.node
    return max(usable, key=lambda name: (priorities.get(name, -1), name == guest.node))


def _round(cluster: Cluster) -> None:
    for action in _work(cluster):
        action()
    cluster.ha.round_due = False
    wake(cluster)


def _work(cluster: Cluster) -> list[Callable[[], None]]:
    if not cluster.ha.resources or not cluster.has_quorum:
        return []
    return [action for resource in cluster.ha.resources.values() if (action := _next_action(cluster, resource))]


def _next_action(cluster: Cluster, resource: HaResource) -> Callable[[], None] | None:
    guest = cluster.guests.get(resource.vmid)
    if not guest or resource.activity or resource.error or resource.state == "ignored":
        return None
    node, wanted = cluster.nodes[guest.node], resource.state == "started"
    if not node.online:
        fenced = cluster.clock.now() > (node.offline_since or cluster.clock.now()) + FENCING_SECONDS
        home = _home(cluster, resource, guest)
        return (lambda: _recover(guest, home)) if fenced and wanted and home != guest.node else None
    if guest.config.get("lock") not in (None, "suspended") or guest.config_held:
        return None
    if resource.move_to:
        return lambda: _move(cluster, resource, guest, str(resource.move_to))
    if wanted != guest.running:
        return lambda: (_start if wanted else _stop)(cluster, resource, guest)
    if wanted and (home := _home(cluster, resource, guest)) not in (guest.node, resource.unreachable):
        return lambda: _move(cluster, resource, guest, home)
    return None


def _recover(guest: Guest, node: str) -> None:
    guest.node, guest.status = node, "stopped"


def _run(
    cluster: Cluster, resource: HaResource, guest: Guest, type: str, activity: str, steps: Callable[[Task], Steps]
) -> None:
    def work(task: Task) -> Steps:
        resource.activity = activity
        try:
            yield from steps(task)
        finally:
            resource.activity = None
            wake(cluster)

    cluster.tasks.start(guest.node, type, str(guest.vmid), ROOT, work)


def _start(cluster: Cluster, resource: HaResource, guest: Guest) -> None:
    def steps(task: Task) -> Steps:
        resource.failed_starts += 1
        try:
            yield from power.start(cluster, task, guest)
            resource.failed_starts = 0
        finally:
            resource.error = resource.failed_starts > resource.options.get("max_restart", 1)

    _run(cluster, resource, guest, power.task_type(guest, "start"), "starting", steps)


def _stop(cluster: Cluster, resource: HaResource, guest: Guest) -> None:
    def steps(task: Task) -> Steps:
        if timeout:
            return power.shut_down(cluster, task, guest, timeout, force=True)
        return power.stop(cluster, task, guest)

    timeout, resource.stop_timeout = resource.stop_timeout, 60
    _run(cluster, resource, guest, power.task_type(guest, "shutdown" if timeout else "stop"), "request_stop", steps)


def _move(cluster: Cluster, resource: HaResource, guest: Guest, node: str) -> None:
    def steps(task: Task) -> Steps:
        # Proxmox would try a failing move back for ever; once shows the same failed task.
        resource.unreachable = node
        yield from migration.migrate(cluster, task, guest, how)
        resource.unreachable = None

    how = migration.Migration(node, with_local_disks=True, restart=True)
    resource.move_to = None
    if node != guest.node and cluster.nodes[node].online:
        _run(cluster, resource, guest, migration.task_type(guest), "migrate", steps)
