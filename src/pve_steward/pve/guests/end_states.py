"""A raw power call returns before the guest is there, so it waits as the tools' own steps do."""

from msgspec.structs import replace

from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.client.paths import guest_id_of
from pve_steward.pve.guests.decisions.settings import starts_when_made
from pve_steward.pve.guests.reads.guest import read_status
from pve_steward.pve.guests.steps.power import TRANSITIONS, power_step, state_fact, task_failed_fact
from pve_steward.pve.inventory.reads import Container, Guest, Vm
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.review.risk import effect_of
from pve_steward.wire.numbers import whole
from pve_steward.wire.paths import node_of

START_SECONDS = 60


async def until_powered(cluster: Cluster, step: Step) -> EndState | None:
    listed = (await cluster.inventory()).by_id.get(guest_id_of(step) or 0)
    if listed is None:
        return None
    guest = replace(listed, node=node_of(step.path) or "")
    named = effect_of(step.method, step.path, step.params).action
    action = next(action for action in TRANSITIONS if action == named)
    # HA's start is known by a fresh uptime, which a guest that already runs never shows.
    through_ha = guest.is_ha and not (action == "start" and (await read_status(cluster.api, guest)).state == "running")
    timeout = str(step.params.get("timeout", ""))
    own = power_step(guest, action, "", is_ha=through_ha, timeout=int(timeout) if timeout.isdecimal() else None)
    return own.end


async def until_started_if_asked(cluster: Cluster, step: Step) -> EndState | None:
    """The task of a creation or a restore ends OK even if the start that follows it fails."""
    vmid = whole(step.params.get("vmid"))
    if vmid is None or not starts_when_made(step.params):
        return None
    guest = (Vm if step.path.endswith("/qemu") else Container)(vmid=vmid, node=node_of(step.path) or "")
    return EndState([state_fact(guest, "running")], fails_if=[start_failed(guest)], patience=START_SECONDS)


def start_failed(guest: Guest) -> Fact:
    says = f"{guest.label} is there, and its start has failed; check_health(guest) says why"
    return task_failed_fact(says, guest, "qmstart" if guest.kind == "qemu" else "vzstart")
