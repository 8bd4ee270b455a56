"""A guest that is to move, and the cluster around it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from pve_steward.pve.guests.decisions.placement import Bridges
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import Replication
from pve_steward.pve.ha.reads import HaRule
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.storage.abilities import ByStorage


class Lacking(Struct, rename={"storages": "unavailable_storages", "devices": "unavailable-resources"}):
    """What a VM uses and another node does not have."""

    storages: list[str] = []
    devices: list[str] = []


@dataclass(frozen=True)
class Ties:
    """What holds a guest on its node, beyond what its present config shows."""

    devices: Sequence[str] = ()
    busy_devices: Sequence[str] = ()
    """Mapped ones, which can move only while the VM is off."""
    disks: Sequence[Disk] = ()
    """With those that only a snapshot or a pending change holds."""
    in_snapshots: Collection[str] = ()
    """The volumes that have snapshots."""
    lacking: Mapping[str, Lacking] = field(default_factory=dict)
    """By node."""
    has_linked_clones: bool = False


@dataclass
class Mover:
    guest: Guest
    config: GuestConfig
    state: str
    is_ha: bool = False
    ties: Ties = field(default_factory=Ties)

    @property
    def is_on(self) -> bool:
        return self.state != "stopped"

    @property
    def is_live(self) -> bool:
        return self.is_on and self.guest.kind == "qemu"

    @cached_property
    def disks(self) -> list[Disk]:
        """Each volume once, under its key in the config if it has one."""
        return list({disk.volume: disk for disk in [*self.ties.disks, *self.config.disks]}.values())

    @cached_property
    def mirrored(self) -> set[str]:
        """The volumes that QEMU copies while it uses them, which works between any two storages."""
        in_use = (disk for disk in self.config.disks if disk.is_data or disk.key.startswith("efidisk"))
        return {disk.volume for disk in in_use} if self.is_live else set()

    @cached_property
    def memory(self) -> int:
        """A VM may claim all that it was given; a container's figure is only a cap."""
        if not self.is_on:
            return 0
        return self.config.memory if self.is_live else int(self.guest.mem or self.config.memory)


@dataclass
class Surroundings:
    inventory: Inventory
    bridges: Bridges
    abilities: ByStorage
    rules: Sequence[HaRule] = ()
    replications: Sequence[Replication] = ()
    zfs_caches: Mapping[str, float] = field(default_factory=dict)
    stay_put: frozenset[int | None] = frozenset()
    """HA guests with failback off."""
    storage: str | None = None
    """Where local disks go, if not to the storage of the same name."""
    is_node_named: bool = False
    may_stay_off: bool = False
    """A stopped guest may go where it could not start yet."""
    destinations: Mapping[int, str] = field(default_factory=dict)
    """Where an earlier plan sent each guest. It goes there again if it still can, whatever the load is now."""


@dataclass
class Move:
    movers: list[Mover]
    """Several where HA keeps them together: it moves the rest after the first."""
    target: str
    copied: int = 0
    storage: str | None = None
    warnings: list[str] = field(default_factory=list)
