"""Keeps in step with the HA manager, which works in rounds of ten seconds and answers no request."""

import time
from collections.abc import Collection

from pve_steward.errors import StewardError
from pve_steward.gate.plan import Judged, Step
from pve_steward.gate.read_back import not_as_planned
from pve_steward.gate.settling import Unknown
from pve_steward.gate.waiting import Wait
from pve_steward.pve.guests.steps.power import HA_SECONDS
from pve_steward.pve.ha.decisions import is_busy
from pve_steward.pve.ha.reads import Service, read_services
from pve_steward.pve.ha.requests import HaRequest, ha_request_in
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.nodes.endpoints.power import POWER_NODE
from pve_steward.pve.review.endpoint import endpoint_of
from pve_steward.wire.reader import Reader

# More than one round of the manager: the first that ends after a request may have begun before it.
TWO_ROUNDS_SECONDS = 15
UNSEEN_ROUNDS_SECONDS = 40
MOVING = ("migrate", "relocate")
CLASHING_ACTIONS = ("start", "shutdown", "stop", "reboot", "reset", "migrate", "rollback", "restore", "delete")


async def _look(api: Reader) -> dict[int | None, Service]:
    """HA's state only adds to a step's own checks, so a failed read fails no step."""
    try:
        return await read_services(api)
    except StewardError:
        return {}


def guests_to_wait_for(step: Step, judged: Judged, whole: Inventory) -> list[int]:
    """Those under HA on which the step would clash with HA's own work. A new requested state never does."""
    request = ha_request_in(step)
    if request and request.kind == "set_state":
        return []
    if judged.action not in CLASHING_ACTIONS and endpoint_of(step) is not POWER_NODE:
        return []
    return [vmid for vmid in judged.guests if vmid in whole.by_id and whole.by_id[vmid].is_ha]


async def wait_until_idle(api: Reader, vmids: Collection[int], whole: Inventory) -> None:
    wait = Wait(HA_SECONDS)
    while vmids:
        services = await _look(api)
        vmids = [vmid for vmid in vmids if vmid in services and is_busy(services[vmid])]
        if vmids and wait.is_over:
            state = services[vmids[0]].crm_state or "queued"
            message = f"Not sent: HA is still busy with {whole.label_of(vmids[0])}, whose state is {state}."
            raise StewardError("busy", message, "Try again when get_guest shows it started or stopped.", "later")
        if vmids:
            await wait.pause()


class HaHandover:
    """See `gate.kinds.Handover`."""

    def __init__(self, api: Reader, request: HaRequest, label: str) -> None:
        self._api = api
        self._request = request
        self._label = label
        self._first_round: int | None = None
        self._has_moved = False
        self._since = time.monotonic()

    async def check_not_dropped(self) -> None:
        service = (await _look(self._api)).get(self._request.vmid)
        if service is None or service.disarmed == "ignore":
            return
        if self._request.kind == "start" and service.disarmed:
            raise Unknown(f"HA is disarmed, and will start {self._label} only when it is armed again.")
        self._first_round = self._first_round or service.last_round
        self._has_moved |= service.crm_state in MOVING
        if not self._is_unheeded(service):
            return
        if service.last_round is None or self._first_round is None:
            if time.monotonic() - self._since > UNSEEN_ROUNDS_SECONDS:
                raise Unknown(f"HA has not taken up the request for {self._label}, and has probably dropped it.")
        elif service.last_round - self._first_round >= TWO_ROUNDS_SECONDS:
            raise self._dropped(service)

    def _is_unheeded(self, service: Service) -> bool:
        is_at_rest = service.crm_state in ("started", "stopped", "freeze", "error")
        if self._request.kind == "stop":
            return is_at_rest and service.crm_state != "stopped" and service.request_state in ("started", None)
        return self._request.kind == "move" and is_at_rest and service.node != self._request.target

    def _dropped(self, service: Service) -> StewardError:
        next = 'control_job(action="retry") asks again. The log of pve-ha-crm says why.'
        if self._has_moved:
            return not_as_planned(f"HA has been moving {self._label}, and has left it on {service.node}.", next)
        why = ", since it is disarmed" if service.disarmed else ""
        error = not_as_planned(f"HA has dropped the request{why}, so {self._label} is as it was.", next)
        error.retry = "later"
        return error

    async def wait_until_concluded(self) -> None:
        wait = Wait(HA_SECONDS)
        while not wait.is_over:
            service = (await _look(self._api)).get(self._request.vmid)
            if service is None or not is_busy(service) or self._is_moving_on(service):
                return
            await wait.pause()

    def _is_moving_on(self, service: Service) -> bool:
        """A move away from the new node, as in a failback, is HA's own. Only HA's status list can show that."""
        return service.last_round is not None and service.crm_state in MOVING and service.node == self._request.target


def handover_to_ha(api: Reader, step: Step, whole: Inventory) -> HaHandover | None:
    request = ha_request_in(step)
    if request is None or (guest := whole.by_id.get(request.vmid)) is None:
        return None
    return HaHandover(api, request, guest.label) if guest.is_ha or request.kind == "set_state" else None
