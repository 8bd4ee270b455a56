"""Which guests HA moves together."""

from collections import defaultdict
from collections.abc import Iterable

from pve_steward.pve.ha.reads import HaRule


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
