"""Powering a node and its services."""

from msgspec import Struct

from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import EndState, Step
from pve_steward.pve.guests.losses import power
from pve_steward.pve.guests.reach import all_that_run_there
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.nodes.steps import NODE_SECONDS, online_fact, rebooted_fact
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Privilege, Shows
from pve_steward.pve.review.loss import MAY_STOP_GUESTS
from pve_steward.pve.review.reach import Asked, Reach, only_what_it_names
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import Whole
from pve_steward.wire.paths import api_path, node_of


class _ListedGuest(Struct):
    vmid: Whole
    status: str | None = None


async def _all_that_run(reach: Reach, asked: Asked) -> None:
    reach.others |= await _running_on(api_path("nodes", asked.in_path["node"]), asked.seen)
    reach.sweeps = True


async def _running_on(node_path: str, seen: Observation) -> set[int]:
    """From the node itself: the inventory would miss a guest that started seconds ago."""
    running = set()
    for kind in ("qemu", "lxc"):
        rows = await seen.read(node_path + api_path(kind), list[_ListedGuest])
        if rows is None:
            raise not_proxmox(f"{node_path}/{kind} is not a list of guests")
        running |= {row.vmid for row in rows if row.status != "stopped"}
    return running


async def _until_rebooted_or_off(cluster: Cluster, step: Step) -> EndState:
    name = node_of(step.path) or ""
    fact = rebooted_fact(name) if step.params.get("command") == "reboot" else online_fact(name, False)
    return EndState([fact], patience=NODE_SECONDS)


POWER_NODE = Endpoint(
    ["POST /nodes/{node}/status"],
    reach=_all_that_run,
    privilege=Privilege("/nodes/{node}", ["Sys.PowerMgmt"]),
    unsettles=all_that_run_there,
    caveats=[Caveat("Proxmox checks neither guests nor quorum; power_node does.")],
    losses=[LossCheck(power.node_power, MAY_STOP_GUESTS)],
    end_state=_until_rebooted_or_off,
    tool="power_node",
)
WAKE = Endpoint(["POST /nodes/{node}/wakeonlan"], effect=Effect("disruptive", "other"), reach=only_what_it_names)

SERVICES = Endpoint(
    [
        "GET /nodes/{node}/services",
        "GET /nodes/{node}/services/{service}",
        "GET /nodes/{node}/services/{service}/state",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
START_SERVICE = Endpoint(
    ["POST /nodes/{node}/services/{service}/start"],
    effect=Effect("disruptive", "other"),
    starts_task=True,
)
RELOAD_SERVICE = Endpoint(["POST /nodes/{node}/services/{service}/reload"], starts_task=True)
STOP_SERVICE = Endpoint(
    ["POST /nodes/{node}/services/{service}/restart", "POST /nodes/{node}/services/{service}/stop"],
    losses=[LossCheck(power.service_stop, MAY_STOP_GUESTS)],
    starts_task=True,
)
