"""Raw power and migration calls return before the guest or node is there, so they wait as the tools' own steps do."""

from msgspec.structs import replace

from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.client.paths import GUEST_PATH, guest_id_of
from pve_steward.pve.guests.reads.guest import read_status
from pve_steward.pve.guests.steps.power import TRANSITIONS, power_step
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.migration.steps import ha_gave_up
from pve_steward.pve.nodes.steps import NODE_SECONDS, online_fact, rebooted_fact
from pve_steward.pve.review.endpoint import UNKNOWN, endpoint_of
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.review.risk import effect_of, pattern
from pve_steward.wire.paths import node_of

POWER = pattern(r"POST (G/status/(start|stop|shutdown|reboot)|N/qemu/[^/]+/status/(suspend|resume))")
MIGRATION = pattern(r"POST (G/migrate|/cluster/ha/resources/(?P<sid>[^/]+)/(migrate|relocate))")
NODE_POWER = pattern(r"POST N/status")
HA_MOVE_SECONDS = 3600


async def with_end_state(cluster: Cluster, step: Step) -> Step:
    if (endpoint := endpoint_of(step)) is not UNKNOWN:
        end = await endpoint.end_state(cluster, step) if endpoint.end_state else None
        return replace(step, end=end) if end else step
    request, inventory = f"{step.method} {step.path}", await cluster.inventory()
    if NODE_POWER.fullmatch(request):
        name = node_of(step.path) or ""
        fact = rebooted_fact(name) if step.params.get("command") == "reboot" else online_fact(name, False)
        return replace(step, end=EndState([fact], patience=NODE_SECONDS))
    moves = MIGRATION.fullmatch(request)
    vmid = min(guest_ids(moves["sid"]), default=None) if moves and moves["sid"] else guest_id_of(step)
    guest = inventory.by_id.get(vmid or 0)
    if guest and moves and (target := step.params.get("target", step.params.get("node"))):
        return _until_moved(step, guest, str(target))
    if guest and (found := GUEST_PATH.match(step.path)) and POWER.fullmatch(request):
        return await _until_powered(cluster, step, replace(guest, node=found["node"]))
    return step


def _until_moved(step: Step, guest: Guest, target: str) -> Step:
    there = Fact(f"{guest.label} is on {target}, unlocked", replace(guest, node=target).path("config"), {"lock": None})
    if guest.is_ha:
        return replace(step, end=EndState([there], [ha_gave_up(guest)], HA_MOVE_SECONDS))
    return replace(step, end=EndState([there]))


async def _until_powered(cluster: Cluster, step: Step, guest: Guest) -> Step:
    named = effect_of(step.method, step.path, step.params).action
    action = next(action for action in TRANSITIONS if action == named)
    # HA's start is known by a fresh uptime, which a guest that already runs never shows.
    through_ha = guest.is_ha and not (action == "start" and (await read_status(cluster.api, guest)).state == "running")
    timeout = str(step.params.get("timeout", ""))
    own = power_step(guest, action, "", is_ha=through_ha, timeout=int(timeout) if timeout.isdecimal() else None)
    return replace(step, end=own.end)
