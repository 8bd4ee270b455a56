"""What change tools note while they draft plans in one view of a cluster."""

import dataclasses
from typing import Any

from pve_steward.pve.inventory.reads import Guest
from pve_steward.wire.reader import Json


@dataclasses.dataclass
class Foresight:
    """What the earlier calls of a script will have done."""

    values: dict[str, Json] = dataclasses.field(default_factory=dict)
    """By path, what a guest's status or config will show."""
    gone: set[int] = dataclasses.field(default_factory=set)
    """Guests that are moved or deleted."""
    unsettled: set[int] = dataclasses.field(default_factory=set)
    """Guests whose state or settings change in a way that cannot be told beforehand."""

    def status_of(self, guest: Guest) -> str:
        return str(self.values.get(guest.path("status", "current"), {}).get("status", guest.status))


@dataclasses.dataclass
class Drafting:
    picks: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the tool chose by itself. When its plan is made again, it finds its choices here."""
    guests_left: set[int] | None = None
    """In a retry: the guests that the first attempt did not finish. Selectors match no others."""
    selected: set[int] = dataclasses.field(default_factory=set)
    """The guests that the tool was asked about, those that it left alone included."""
    chosen_by_name: set[int] = dataclasses.field(default_factory=set)
    """The inventory may show a name that is seconds out of date, so the gate checks these against their configs."""
    reserved_ids: set[int] = dataclasses.field(default_factory=set)
    """IDs that the drafts will give to new guests."""
    foresight: Foresight = dataclasses.field(default_factory=Foresight)
