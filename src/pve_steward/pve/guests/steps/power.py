"""Steps that change a guest's power state."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from pve_steward.config.settings import PowerAction
from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.guests.decisions.timeouts import SHUTDOWN_SECONDS
from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.paths import api_path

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


def state_fact(guest: Guest, state: str, *, restarted: bool = False) -> Fact:
    """That a guest is stopped, hibernated, or in a state of QEMU such as running, paused or suspended."""
    has: dict[str, Any] = {"status": "stopped" if state in ("stopped", "hibernated") else "running"}
    if guest.kind == "qemu" and has["status"] == "running":
        has["qmpstatus"] = state
    if state == "hibernated":
        has["lock"] = "suspended"
    says = f"{guest.label} is {'running again' if restarted else state}"
    return Fact(says, guest.path("status", "current"), has, restarted=restarted)


def task_failed_fact(says: str, guest: Guest, task_type: str) -> Fact:
    """That a task of this type, which the step set off but does not follow, has failed."""
    params = {"vmid": guest.vmid, "typefilter": task_type, "statusfilter": "error", "limit": 1}
    return Fact(says, api_path("nodes", guest.node, "tasks"), params=params, row={"type": task_type}, recent=True)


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
        earlier={"state": state},
        end=EndState(expect=[state_fact(guest, transition.result, restarted=action == "reboot")]),
    )
    if action == "reboot" and guest.kind == "lxc":
        step.summary += f", killing it if it has not shut down after {timeout or SHUTDOWN_SECONDS} s"
    if action == "reboot":
        step.end.patience = 60  # The task ends when the guest is down; another daemon starts it again.
    elif is_ha and action in ("start", "shutdown", "stop"):
        step.end.patience = HA_SECONDS + (timeout or SHUTDOWN_SECONDS)
        # HA may try it on another node, where only the cluster-wide list finds it.
        listed = Fact(step.end.expect[0].says, "/cluster/resources", params={"type": "vm"}, row={"vmid": guest.vmid})
        gave_up = f"HA has {guest.label} in the error state; check_health(guest) says why"
        step.end.fails_if = [replace(listed, says=gave_up, has={"hastate": "error"})]
        if action == "start":
            # That list lags, so it may still show the run before this one.
            step.end.expect = [replace(listed, has={"status": "running"}, restarted=True)]
    if undoable and (back := WAYS_BACK.get((state, transition.result))):
        step.undo = [power_step(guest, back, transition.result, is_ha=is_ha, undoable=False)]
    return step
