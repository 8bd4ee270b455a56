"""The HA manager: in rounds, it brings each managed guest to the state and the node that were asked for."""

from collections.abc import Callable

from .cluster import Cluster
from .errors import ApiError
from .guests import migration, power
from .params import split_list
from .state.access import ROOT
from .state.guests import Guest
from .state.ha import Ha, HaResource, HaRule
from .tasks import Steps, Task

ROUND = 2  # in `task_seconds`
NOTICING_SECONDS = 30
SUSPECT_SECONDS = 60
FENCING_SECONDS = 120
SHUTDOWN_SECONDS = 60


def wake(cluster: Cluster) -> None:
    """Schedules a round if there is work for one."""
    if cluster.ha.round_due_since is None and _work(cluster):
        cluster.ha.round_due_since = cluster.clock.now()
        cluster.clock.after(ROUND * cluster.task_seconds, lambda: _round(cluster))


def crm_state(cluster: Cluster, resource: HaResource) -> str | None:
    """The manager's own state for it, if it has one."""
    guest = cluster.guests.get(resource.vmid)
    if resource.queued or resource.state == "ignored":
        return None
    if resource.activity:
        return "started" if resource.activity == "starting" else resource.activity
    if resource.error:
        return "error"
    if cluster.ha.frozen:
        return "freeze"
    if guest and resource.state == "started" and _offline_for(cluster, guest.node) > SUSPECT_SECONDS:
        return "fence"
    return resource.resting_state


def shown_state(cluster: Cluster, resource: HaResource) -> str:
    """The `state` of the status list, which runs ahead of the manager's own."""
    state, guest = crm_state(cluster, resource), cluster.guests[resource.vmid]
    if cluster.ha.disarm_mode == "ignore":
        return "ignore"
    if state is None:
        return "ignored" if resource.state == "ignored" else "queued"
    if state == "stopped":
        return "starting" if resource.state == "started" else resource.state
    if state == "started" and (resource.activity or not guest.running):
        return "starting"
    return "stopping" if state == "started" and resource.wanted == "stopped" else state


def node_state(cluster: Cluster, node: str) -> str:
    if node in cluster.ha.maintenance:
        return "maintenance"
    return "online" if cluster.nodes[node].online else "unknown"


def seems_alive(cluster: Cluster, node: str) -> bool:
    return _offline_for(cluster, node) <= NOTICING_SECONDS


def believed_node_state(cluster: Cluster, node: str) -> str:
    """The manager is slow to notice a node's death, and fences only a node that has guests under HA."""
    if node in cluster.ha.maintenance:
        return "maintenance"
    if seems_alive(cluster, node):
        return "online"
    fenced = (each for each in cluster.ha.resources.values() if crm_state(cluster, each) == "fence")
    return "fence" if any(cluster.guests[each.vmid].node == node for each in fenced) else "unknown"


def _offline_for(cluster: Cluster, name: str) -> float:
    node = cluster.nodes[name]
    return 0 if node.online or not node.offline_since else cluster.clock.now() - node.offline_since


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
        each.move_to, each.stop_timeout = node, None


def request_stop(resource: HaResource, timeout: int) -> None:
    """The manager keeps one command for a guest: the last."""
    resource.move_to, resource.stop_timeout = None, timeout


def in_error(resource: HaResource) -> str:
    return f"service '{resource.sid}' in error state, must be disabled and fixed first"


def check_not_failed(resource: HaResource) -> None:
    if resource.error:
        raise ApiError(in_error(resource))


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
    usable = [name for name in cluster.nodes if node_state(cluster, name) == "online" and name not in apart]
    usable = [name for name in usable if name in priorities or not strict]
    if resource.returns_to in usable:
        return str(resource.returns_to)
    if not usable or (guest.node in usable and not failback):
        return guest.node
    return max(usable, key=lambda name: (priorities.get(name, -1), name == guest.node))


def _round(cluster: Cluster) -> None:
    for action in _work(cluster):
        action()
    cluster.ha.round_due_since = None
    wake(cluster)


def _work(cluster: Cluster) -> list[Callable[[], None]]:
    ha = cluster.ha
    if not cluster.has_quorum:
        return []
    is_disarming = ha.disarm_mode is not None and not ha.disarmed
    if ha.arming_commands or is_disarming or ha.frozen != (ha.disarm_mode == "freeze"):
        return [lambda: _change_arming(ha)]
    return [action for resource in ha.resources.values() if (action := _next_action(cluster, resource))]


def _change_arming(ha: Ha) -> None:
    """A command shows in one round, and has its whole effect in the next. A second disarming is ignored."""
    ha.disarmed, ha.frozen = ha.disarm_mode is not None, ha.disarm_mode == "freeze"
    for mode in ha.arming_commands:
        if mode is None:
            ha.disarm_mode, ha.disarmed = None, False
        elif ha.disarm_mode is None:
            ha.disarm_mode, ha.frozen = mode, mode == "freeze"
    ha.arming_commands.clear()
    for resource in ha.resources.values() if ha.frozen else ():
        _drop_command(resource)


def _next_action(cluster: Cluster, resource: HaResource) -> Callable[[], None] | None:
    guest = cluster.guests.get(resource.vmid)
    has_command = resource.move_to is not None or resource.stop_timeout is not None
    if not guest or resource.activity or resource.state == "ignored":
        return None
    if resource.error or cluster.ha.disarm_mode:
        return (lambda: _drop_command(resource)) if has_command else None
    if resource.queued:
        return lambda: _adopt(resource)
    wanted = resource.state == "started"
    if not cluster.nodes[guest.node].online:
        fenced = _offline_for(cluster, guest.node) > FENCING_SECONDS
        home = _home(cluster, resource, guest)
        return (lambda: _recover(guest, home)) if fenced and wanted and home != guest.node else None
    if has_command:
        return lambda: _obey(cluster, resource, guest)
    if guest.config.get("lock") not in (None, "suspended") or guest.config_held:
        return None
    if wanted and not guest.running:
        return lambda: _start(cluster, resource, guest)
    if guest.running and not wanted:
        return lambda: _stop(cluster, resource, guest, SHUTDOWN_SECONDS)
    if resource.resting_state != resource.wanted:
        return lambda: _adopt(resource)
    if wanted and (home := _home(cluster, resource, guest)) not in (guest.node, resource.unreachable):
        return lambda: _move(cluster, resource, guest, home)
    return None


def _adopt(resource: HaResource) -> None:
    resource.queued, resource.resting_state = False, resource.wanted


def _drop_command(resource: HaResource) -> None:
    resource.move_to = resource.stop_timeout = None


def _obey(cluster: Cluster, resource: HaResource, guest: Guest) -> None:
    """A command that makes no sense to the manager is dropped, with a line in its own log and nowhere else."""
    node, timeout = resource.move_to, resource.stop_timeout
    _drop_command(resource)
    if timeout is not None and resource.resting_state == "started":
        resource.state = "stopped"
        _stop(cluster, resource, guest, timeout)
    elif node and node != guest.node and node_state(cluster, node) == "online":
        _move(cluster, resource, guest, node)


def _recover(guest: Guest, node: str) -> None:
    guest.node, guest.status = node, "stopped"


def _run(
    cluster: Cluster, resource: HaResource, guest: Guest, type: str, activity: str, steps: Callable[[Task], Steps]
) -> None:
    def conclude() -> None:
        # A change of the manager's state wipes the command that came meanwhile. A start is no such change.
        if activity != "starting":
            _drop_command(resource)
        # After moving a stopped guest, it takes another round to see that it is stopped on the new node.
        checks_stop = resource.activity == "migrate" and resource.wanted == "stopped"
        resource.activity, resource.moving_from = "request_stop" if checks_stop else None, None
        if checks_stop:
            cluster.clock.after(ROUND * cluster.task_seconds, conclude)
        wake(cluster)

    def work(task: Task) -> Steps:
        resource.activity = activity
        try:
            yield from steps(task)
        finally:
            cluster.clock.after(ROUND * cluster.task_seconds, conclude)

    _adopt(resource)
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


def _stop(cluster: Cluster, resource: HaResource, guest: Guest, timeout: int) -> None:
    def steps(task: Task) -> Steps:
        try:
            if timeout:
                yield from power.shut_down(cluster, task, guest, timeout, force=True)
            else:
                yield from power.stop(cluster, task, guest)
        finally:
            resource.error = guest.running

    _run(cluster, resource, guest, power.task_type(guest, "shutdown" if timeout else "stop"), "request_stop", steps)


def _move(cluster: Cluster, resource: HaResource, guest: Guest, node: str) -> None:
    def steps(task: Task) -> Steps:
        # Proxmox would try a failing move back for ever; once shows the same failed task.
        resource.unreachable = node
        yield from migration.migrate(cluster, task, guest, how)
        resource.unreachable = None

    how = migration.Migration(node, with_local_disks=True, restart=True)
    resource.moving_from = guest.node
    if guest.node in cluster.ha.maintenance and guest.running:
        resource.returns_to = guest.node
    elif resource.returns_to not in cluster.ha.maintenance:
        resource.returns_to = None
    _run(cluster, resource, guest, migration.task_type(guest), "migrate", steps)
