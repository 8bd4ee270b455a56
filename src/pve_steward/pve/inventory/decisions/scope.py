"""What one caller may see and touch on one cluster. If a rule cannot be evaluated, the answer is no."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pve_steward.config.settings import Action, Allow, Protect
from pve_steward.pve.inventory.decisions.selectors import (
    Selector,
    id_range,
    looks_like_ids,
    names_one_guest,
    split_terms,
)
from pve_steward.pve.inventory.reads import Guest, Inventory, Vm


@dataclass(frozen=True)
class Scope:
    """The target's rules and the caller's, all of which must hold."""

    allows: Sequence[Allow] = ()
    protects: Sequence[Protect] = ()

    @cached_property
    def hides_guests(self) -> bool:
        return any(rule is not None for allow in self.allows for rule in (allow.guests, allow.nodes, allow.types))

    @property
    def hides_storages(self) -> bool:
        return any(allow.storages is not None for allow in self.allows)

    @property
    def hides_anything(self) -> bool:
        return self.hides_guests or self.hides_storages

    @property
    def protects_guests(self) -> bool:
        return any(protect.guests for protect in self.protects)

    @property
    def is_limited(self) -> bool:
        return self.hides_anything or self.protects_guests

    def allows_node(self, name: str) -> bool:
        return all(_listed(name, allow.nodes) for allow in self.allows)

    def allows_storage(self, name: str) -> bool:
        return all(_listed(name, allow.storages) for allow in self.allows)

    def allows_action(self, action: Action) -> bool:
        return all(allow.actions is None or action in allow.actions for allow in self.allows)


class ScopedInventory:
    """A scope applied to the cluster as it is now. `whole` is for the gate and for checks; callers get `visible`."""

    def __init__(self, scope: Scope, whole: Inventory) -> None:
        self.scope = scope
        self.whole = whole
        self._allowed = [Selector(allow.guests, whole.pools) for allow in scope.allows if allow.guests is not None]
        self._protected = [_protected_by(protect, whole) for protect in scope.protects if protect.guests]
        self.visible = whole
        if scope.hides_anything:
            self.visible = Inventory(
                guests=[guest for guest in whole.guests if self.allows(guest)],
                nodes=[node for node in whole.nodes if scope.allows_node(node.node)],
                storages=[s for s in whole.storages if scope.allows_node(s.node) and scope.allows_storage(s.storage)],
                pools=whole.pools,
                nameless_nodes=set(filter(scope.allows_node, whole.nameless_nodes)),
            )

    @property
    def allowed_ranges(self) -> list[range]:
        return [span for selector in self._allowed for term in selector.terms if (span := id_range(term))]

    def allows(self, guest: Guest) -> bool:
        return (
            self.scope.allows_node(guest.node)
            and all(allow.types is None or guest.guest_type in allow.types for allow in self.scope.allows)
            and all(selector.matches(guest) for selector in self._allowed)
        )

    def terms_to_show(self, selectors: Sequence[str]) -> list[str]:
        """The terms of a rule that a caller may read. The others would name what the scope hides."""
        terms = split_terms(selectors)
        if not self.scope.hides_guests:
            return terms
        names = {text for guest in self.visible.guests for text in (str(guest.vmid), (guest.name or "").lower())}

        def may_show(term: str) -> bool:
            if names_one_guest(term):
                return term in names
            if term.startswith("node:"):
                return self.scope.allows_node(term.removeprefix("node:"))
            matches = Selector([term], self.whole.pools).matches
            # One that matches no guest yet tells how to name a new one.
            return any(map(matches, self.visible.guests)) or not any(map(matches, self.whole.guests))

        return [term for term in terms if not term.startswith("-") and may_show(term)]

    def protects(self, guest: Guest) -> bool:
        return self.protection(guest) is not False

    def protection(self, guest: Guest) -> bool | None:
        """None where a `protect` selector cannot be evaluated for this guest."""
        answers = [selector.matches(guest) for selector in self._protected]
        if True in answers:
            return True
        return None if None in answers else False

    def allows_id(self, vmid: int | None) -> bool:
        """Whether a backup, disk or task of this guest is in scope. The guest may be gone."""
        if not self.scope.hides_guests:
            return True
        if vmid is None:
            return False
        if vmid in self.whole.by_id:
            return vmid in self.visible.by_id
        by_id_alone = all(allow.types is None for allow in self.scope.allows)
        return by_id_alone and all(selector.matches(Vm(vmid=vmid)) for selector in self._allowed)

    def protects_id(self, vmid: int) -> bool:
        """Of a guest that is gone only the ID is left, so only a selector by ID still protects what it left."""
        guest = self.whole.by_id.get(vmid)
        return self.protects(guest) if guest else self.protection(Vm(vmid=vmid)) is True


def _protected_by(protect: Protect, whole: Inventory) -> Selector:
    """A number that is also a guest's name protects that guest too."""
    numbers = filter(looks_like_ids, split_terms(protect.guests))
    named = [str(guest.vmid) for term in numbers for guest in whole.by_name.get(term, ())]
    return Selector([*protect.guests, *named], whole.pools)


def _listed(name: str, names: list[str] | None) -> bool:
    return names is None or name.lower() in (each.strip().lower() for each in names)
