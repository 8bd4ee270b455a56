"""Starting and stopping guests."""

import asyncio
from typing import Annotated, Any, NamedTuple

from msgspec.structs import replace

from pve_steward.changes.hazards.hard_stops import SHUTDOWN_SECONDS
from pve_steward.changes.plan import Fact, Plan, Step
from pve_steward.cluster.guests import GuestStatus, read_status
from pve_steward.cluster.inventory import Guest
from pve_steward.cluster.view import Cluster
from pve_steward.config.settings import PowerAction
from pve_steward.errors import StewardError
from pve_steward.proxmox.paths import api_path
from pve_steward.proxmox.tasks import Task
from pve_steward.tools.arguments import GuestList, about
from pve_steward.tools.planning import Skipped, inspect_each, locked, subject_of, unprotected
from pve_steward.tools.registry import tool

HA_SECONDS = 120  # The HA managers work in rounds of ten seconds, after the task has ended.


class Transition(NamedTuple):
    verb: str
    call: str
    result: str


TRANSITIONS: dict[PowerAction, Transition] = {
    "start": Transition("start", "start", "running"),
    "shutdown": Transition("shut down", "shutdown", "stopped"),
    "stop": Transition("hard-stop", "stop", "stopped"),
    "reboot": Transition("reboot", "reboot", "running"),
    "reset": Transition("hard-reset", "reset", "running"),
    "pause": Transition("pause", "suspend", "paused"),
    "resume": Transition("resume", "resume", "running"),
    "hibernate": Transition("hibernate", "suspend", "hibernated"),
}
WAYS_BACK: dict[tuple[str, str], PowerAction] = {
    ("stopped", "running"): "shutdown",
    ("running", "stopped"): "start",
    ("running", "paused"): "resume",
    ("running", "hibernated"): "start",
    ("paused", "running"): "pause",
    ("hibernated", "running"): "hibernate",
}


@tool("guests", "Start, stop or restart guests", risks=("safe", "disruptive"))
async def power_guests(
    cluster: Cluster,
    *,
    guests: GuestList,
    action: Annotated[PowerAction, about("shutdown and reboot ask the guest; stop and reset cut the power")],
    timeout: Annotated[int, about("Seconds a clean shutdown may take; default 60", ge=1, le=86400)] | None = None,
) -> Plan:
    """Change the power state of guests and wait until it has really changed."""
    skipped = Skipped()
    selected = await cluster.guests(guests)
    if action not in ("start", "resume"):
        selected = await unprotected(cluster, selected, guests, skipped)
    steps, changed = [], []
    for guest, status in await inspect_each(cluster, selected, lambda guest: read_status(cluster.api, guest), skipped):
        if status.is_template:
            skipped.needless(guest, "a template, which never runs")
        elif reason := _needless(action, status.state):
            skipped.needless(guest, reason)
        elif obstacle := _obstacle(guest, action, status):
            skipped.blocked(guest, obstacle)
        else:
            steps.append(
                power_step(
                    guest, _call_for(action, status.state), status.state, is_ha=status.ha.managed, timeout=timeout
                )
            )
            changed.append(guest)
    if not steps:
        return Plan(skipped.nothing_left())
    if action == "stop":
        await _overrule_shutdowns(cluster, changed, steps)
    return Plan(f"{TRANSITIONS[action].verb} {subject_of(changed)}", steps, skipped.warnings)


async def _overrule_shutdowns(cluster: Cluster, guests: list[Guest], steps: list[Step]) -> None:
    """A shutdown that hangs holds the guest's lock, on which a plain stop would time out."""

    async def shutting_down(node: str) -> list[Task]:
        read = cluster.api.rows(api_path("nodes", node, "tasks"), Task, {"source": "active"})
        return [task for task in await cluster.attempt("the tasks", read, node) or () if task.type.endswith("shutdown")]

    by_node = await asyncio.gather(*map(shutting_down, {guest.node for guest in guests}))
    stuck = {task.vmid for tasks in by_node for task in tasks if task.verdict is None}
    for guest, step in zip(guests, steps, strict=True):
        if guest.vmid in stuck and not guest.is_ha:
            step.params["overrule-shutdown"] = 1
            step.summary += ", aborting its shutdown"


def state_fact(guest: Guest, state: str, *, restarted: bool = False) -> Fact:
    """That a guest is stopped, hibernated, or in a state of QEMU such as running, paused or suspended."""
    has: dict[str, Any] = {"status": "stopped" if state in ("stopped", "hibernated") else "running"}
    if guest.kind == "qemu" and has["status"] == "running":
        has["qmpstatus"] = state
    if state == "hibernated":
        has["lock"] = "suspended"
    says = f"{guest.label} is {'running again' if restarted else state}"
    return Fact(says, guest.path("status", "current"), has, restarted=restarted)


def power_step(
    guest: Guest,
    action: PowerAction,
    state: str,
    *,
    is_ha: bool = False,
    timeout: int | None = None,
    undoable: bool = True,
) -> Step:
    """Takes a guest from `state` through a power action. Other tools that start or stop a guest use it too."""
    transition = TRANSITIONS[action]
    params: dict[str, Any] = {"todisk": 1} if action == "hibernate" else {}
    if timeout and action in ("shutdown", "reboot"):
        params["timeout"] = timeout
    step = Step(
        f"{transition.verb} {guest.label}",
        "POST",
        guest.path("status", transition.call),
        params,
        guards=[state_fact(guest, state)] if state in ("running", "stopped", "paused", "hibernated") else [],
        expect=[state_fact(guest, transition.result, restarted=action == "reboot")],
        earlier={"state": state},
    )
    if action == "reboot" and guest.kind == "lxc":
        step.summary += f", killing it if it has not shut down after {timeout or SHUTDOWN_SECONDS} s"
    if action == "reboot":
        step.patience = 60  # The task ends when the guest is down; another daemon starts it again.
    elif is_ha and action in ("start", "shutdown", "stop"):
        step.patience = HA_SECONDS + (timeout or SHUTDOWN_SECONDS)
        # HA may try it on another node, where only the cluster-wide list finds it.
        listed = Fact(step.expect[0].says, "/cluster/resources", params={"type": "vm"}, row={"vmid": guest.vmid})
        step.fails_if = [replace(listed, says=f"HA has {guest.label} in the error state", has={"hastate": "error"})]
        if action == "start":
            # That list lags, so it may still show the run before this one.
            step.expect = [replace(listed, has={"status": "running"}, restarted=True)]
    if undoable and (back := WAYS_BACK.get((state, transition.result))):
        step.undo = [power_step(guest, back, transition.result, is_ha=is_ha, undoable=False)]
    return step


def _call_for(action: PowerAction, state: str) -> PowerAction:
    """Whoever starts a paused guest, or resumes a hibernated one, wants it running."""
    if action in ("start", "resume"):
        return "start" if state in ("stopped", "hibernated") else "resume"
    return action


def _needless(action: PowerAction, state: str) -> str | None:
    is_off = state in ("stopped", "hibernated") and action in ("shutdown", "stop")
    is_there = state == TRANSITIONS[action].result and action not in ("reboot", "reset")
    return f"already {state}" if is_off or is_there else None


def _obstacle(guest: Guest, action: PowerAction, status: GuestStatus) -> StewardError | None:
    if guest.kind == "lxc" and action in ("reset", "pause", "hibernate"):
        return StewardError("unsupported", f"a container cannot {action}", "Use reboot, shutdown or stop.", "no")
    if action == "hibernate" and status.ha.managed:
        return StewardError("unsupported", "Proxmox does not hibernate a guest under HA", "Shut it down instead.", "no")
    if status.lock and status.state != "hibernated" and action == "start":
        return locked(guest, status.lock)
    if action != "start" and status.status == "stopped" and (action, status.state) != ("resume", "hibernated"):
        return StewardError("wrong_state", f"{status.state}, so it cannot {action}", 'Use action="start".')
    if action in ("shutdown", "reboot") and status.state == "paused":
        return StewardError("wrong_state", f"paused, so it cannot {action} cleanly", "Resume it first, or stop it.")
    return None
