"""Which guests a backup job, or one run of vzdump, backs up."""

from collections.abc import Set
from dataclasses import dataclass

from pve_steward.pve.inventory.reads import Guest, Inventory


@dataclass(frozen=True, kw_only=True)
class Membership:
    """A pool, all guests but the excluded ones, or a list of IDs. A pool outranks the other two."""

    node: str | None
    pool: str | None
    listed: Set[int]
    all: bool
    excluded: Set[int]

    def includes(self, guest: Guest, inventory: Inventory) -> bool | None:
        """None where it cannot be told, because the pool is hidden from the token."""
        if self.node not in (None, guest.node):
            return False
        if self.pool:
            is_unknown = not guest.pool and self.pool not in inventory.pools
            return None if is_unknown else guest.pool == self.pool
        # Proxmox refuses a list together with `all`. An edit that asks for both is judged by the wider of the two.
        if self.all:
            return guest.vmid not in self.excluded
        return guest.vmid in self.listed

    def possible_ids(self, inventory: Inventory) -> set[int]:
        """Every guest that it may back up. A listed ID counts even if that guest is hidden or on another node."""
        if self.listed and not self.pool:
            return set(self.listed)
        return {guest.vmid for guest in inventory.guests if self.includes(guest, inventory) is not False}
