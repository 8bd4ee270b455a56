"""Starting and stopping guests."""

import asyncio
from typing import Annotated

from pve_steward.config.settings import PowerAction
from pve_steward.errors import StewardError
from pve_steward.gate.plan import Plan, Step
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.decisions.locks import passes_lock
from pve_steward.pve.guests.reads.guest import GuestStatus, read_status
from pve_steward.pve.guests.steps.power import TRANSITIONS, power_step
from pve_steward.pve.ha.decisions import refusal_in
from pve_steward.pve.inventory.arguments import GuestList
from pve_steward.pve.inventory.planning import Skipped, inspect_each, locked, names_or_count, unprotected
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.wire.paths import api_path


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
        elif obstacle := _obstacle(guest, action, status) or _ha_refusal(cluster, guest, action, status):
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
    return Plan(
        f"{TRANSITIONS[action].verb} {names_or_count(changed)}", steps, skipped.warnings, left_alone=skipped.warnings
    )


async def _overrule_shutdowns(cluster: Cluster, guests: list[Guest], steps: list[Step]) -> None:
    """A shutdown that hangs holds the guest's lock, on which a plain stop would time out."""

    async def shutting_down(node: str) -> list[Task]:
        read = cluster.api.rows(api_path("nodes", node, "tasks"), Task, {"source": "active"})
        return [
            task
            for task in await cluster.warnings.attempt("the tasks", read, node) or ()
            if task.type.endswith("shutdown")
        ]

    by_node = await asyncio.gather(*map(shutting_down, {guest.node for guest in guests}))
    stuck = {task.vmid for tasks in by_node for task in tasks if task.verdict is None}
    for guest, step in zip(guests, steps, strict=True):
        if guest.vmid in stuck and not guest.is_ha:
            step.params["overrule-shutdown"] = 1
            step.summary += ", aborting its shutdown"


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
    if status.lock and not _passes_lock(guest, action, status):
        return locked(guest, status.lock)
    if action != "start" and status.status == "stopped" and (action, status.state) != ("resume", "hibernated"):
        return StewardError("wrong_state", f"{status.state}, so it cannot {action}", 'Use action="start".')
    if action in ("shutdown", "reboot") and status.state == "paused":
        return StewardError("wrong_state", f"paused, so it cannot {action} cleanly", "Resume it first, or stop it.")
    return None


def _ha_refusal(cluster: Cluster, guest: Guest, action: PowerAction, status: GuestStatus) -> StewardError | None:
    """An earlier call of a script may take the guest out of the state that HA shows now."""
    goes_through_ha = _call_for(action, status.state) in ("start", "shutdown", "stop")
    is_known = guest.vmid not in cluster.drafting.foresight.unsettled
    return refusal_in(status.ha.state) if goes_through_ha and is_known else None


def _passes_lock(guest: Guest, action: PowerAction, status: GuestStatus) -> bool:
    """A hibernated guest's lock is no obstacle of its own. One that is really stopped has no backup to wake from."""
    if status.state == "stopped" and status.lock == "backup":
        return False
    return status.state == "hibernated" or passes_lock(guest.kind, status.lock or "", action)
