"""What HA will make of a plan while it is disarmed, or a node is in maintenance."""

from pve_steward.errors import StewardError
from pve_steward.pve.ha.decisions import nodes_in_maintenance, refusal_in, refusal_of_maintenance
from pve_steward.pve.ha.reads import read_services
from pve_steward.pve.ha.requests import HaRequest, ha_request_in
from pve_steward.pve.review.proposal import Hazard, Proposal, names_of


async def unheeded_requests(proposal: Proposal) -> list[Hazard]:
    """Raises for a request that HA would drop, and warns of one that it would later undo."""
    requests = _first_requests(proposal)
    if not requests:
        return []
    try:
        services = await read_services(proposal.cluster.api)
    except StewardError:
        return []  # A dropped request is still noticed after it was sent.
    whole, undone = proposal.scoped.whole, {}
    for number, request in requests.items():
        if (service := services.get(request.vmid)) is None:
            continue
        label = whole.label_of(request.vmid)
        if service.disarmed == "ignore":
            if request.kind != "move":
                undone[number] = request.vmid
        elif error := refusal_in(service.disarmed or service.crm_state):
            raise StewardError(error.code, f"{label} is {error.message}.", error.next, error.retry)
        elif request.target in nodes_in_maintenance(whole):
            error = refusal_of_maintenance(request.target)
            raise StewardError(error.code, f"{label} cannot move to {request.target}: {error.message}.", error.next)
    names = names_of(undone.values(), proposal.scoped)
    says = f"HA is disarmed. Once it is armed, it puts {names} back into the state that its own config asks for."
    return [Hazard(number, "safe", says) for number in undone]


def _first_requests(proposal: Proposal) -> dict[int, HaRequest]:
    """By step. A guest's later requests meet the state that its first one leaves."""
    known, first = proposal.scoped.whole.by_id, dict[int, tuple[int, HaRequest]]()
    for number, step in enumerate(proposal.steps):
        if (request := ha_request_in(step)) and request.vmid in known and known[request.vmid].is_ha:
            first.setdefault(request.vmid, (number, request))
    return {number: request for number, request in first.values() if request.kind != "set_state"}


def arrivals_in_maintenance(proposal: Proposal) -> list[Hazard]:
    """Proxmox lets a guest that is not under HA go there without a word."""
    hazards, avoided = [], nodes_in_maintenance(proposal.scoped.whole)
    for number, reach in enumerate(proposal.reaches):
        node = reach.created.node if reach.created else reach.changes.get("node")
        if node in avoided:
            hazards.append(Hazard(number, "safe", f"{node} is in maintenance, so it may soon be shut down."))
    return hazards
