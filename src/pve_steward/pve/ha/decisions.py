"""Which guests HA moves together, when it takes a request, and which nodes it keeps empty."""

from collections import defaultdict
from collections.abc import Iterable

from pve_steward.errors import StewardError
from pve_steward.pve.ha.reads import HaRule, Service
from pve_steward.pve.inventory.reads import Inventory, Node


def is_busy(service: Service) -> bool:
    """HA drops a request that comes while it changes a guest's state, or before it has seen the guest."""
    if service.disarmed or service.crm_state == "error":
        return False
    if service.request_state is None:
        return service.crm_state not in ("started", "stopped", "disabled")
    return service.crm_state != ("started" if service.request_state == "started" else "stopped")


def refusal_in(crm_state: str | None) -> StewardError | None:
    """In these states a request's task may end well, and nothing happens. The message does not name the guest."""
    if crm_state == "freeze":
        message = "frozen by HA, which takes no request while it is disarmed or restarts"
        return StewardError(
            "wrong_state", message, "Wait until HA is armed (`ha-manager crm-command arm-ha`).", "later"
        )
    if crm_state == "error":
        return StewardError("wrong_state", "in HA's error state", "Disable it in HA, and mend the cause.")
    return None


def nodes_in_maintenance(inventory: Inventory) -> set[str]:
    """HA has emptied them, so by their load they look like the best place for a guest."""
    return {node.node for node in inventory.nodes if node.hastate == "maintenance" and not node.is_down}


def nodes_for_guests(inventory: Inventory) -> list[Node]:
    """Those that a tool may pick."""
    avoided = inventory.down_nodes | nodes_in_maintenance(inventory)
    return [node for node in inventory.nodes if node.node not in avoided]


def refusal_of_maintenance(node: str) -> StewardError:
    cure = f"Choose another node, or run `ha-manager crm-command node-maintenance disable {node}`."
    return StewardError("cannot_migrate", "it is in maintenance, and HA moves no guest there", cure)


class Companions:
    """When a guest moves, HA takes along every guest that a rule keeps together with it, and theirs in turn."""

    def __init__(self, rules: Iterable[HaRule]) -> None:
        self._rules_of: defaultdict[int, list[HaRule]] = defaultdict(list)
        for rule in rules:
            if rule.kind == "together" and not rule.disabled:
                for vmid in rule.guests:
                    self._rules_of[vmid].append(rule)

    def moving_with(self, vmids: Iterable[int]) -> set[int]:
        """These guests, and all that HA takes along."""
        moving = set(vmids)
        waiting = list(moving)
        while waiting:
            for rule in self._rules_of.get(waiting.pop(), ()):
                joining = set(rule.guests) - moving
                moving |= joining
                waiting += joining
        return moving
