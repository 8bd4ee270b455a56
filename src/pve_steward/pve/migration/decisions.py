"""Which guests can move to which node, and what keeps the others. No I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pve_steward.errors import StewardError, some
from pve_steward.pve.guests.decisions.placement import DISK_CONTENT, Bridges, Capacity, no_room, nowhere
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.pve.guests.reads.guest import Replication
from pve_steward.pve.ha.decisions import Companions
from pve_steward.pve.ha.reads import HaRule
from pve_steward.pve.inventory.reads import Guest, Inventory, Node
from pve_steward.wire.properties import is_on, parse_properties


@dataclass
class Mover:
    guest: Guest
    config: GuestConfig
    state: str
    is_ha: bool = False

    @property
    def is_on(self) -> bool:
        return self.state != "stopped"

    @property
    def is_live(self) -> bool:
        return self.is_on and self.guest.kind == "qemu"

    @cached_property
    def disks(self) -> list[Disk]:
        return self.config.disks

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
    rules: Sequence[HaRule] = ()
    replications: Sequence[Replication] = ()
    stay_put: frozenset[int | None] = frozenset()
    """HA guests with failback off."""
    storage: str | None = None
    """Where local disks go, if not to the storage of the same name."""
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


def assign(
    movers: Sequence[Mover], nodes: Sequence[Node], surroundings: Surroundings
) -> tuple[list[Move], list[tuple[Guest, StewardError]]]:
    """The largest first, each to the node that HA prefers, or else to the one with the most memory left."""
    planner = _Planner(surroundings)
    moves, refused = [], []
    by_size = sorted(planner.groups(movers), key=lambda group: -sum(mover.memory for mover in group))
    # When a plan is made again, the guests of the first plan are placed first, so that no newcomer takes their room.
    for group in sorted(by_size, key=lambda group: group[0].guest.vmid not in surroundings.destinations):
        try:
            moves.append(planner.place(group, nodes))
        except StewardError as error:
            refused += [(mover.guest, error) for mover in group]
    return sorted(moves, key=lambda move: move.movers[0].guest.vmid), refused


def _blocked(reason: str, next: str) -> StewardError:
    return StewardError("cannot_migrate", reason, next)


class _Planner:
    def __init__(self, surroundings: Surroundings) -> None:
        self._around = surroundings
        self._capacity = Capacity(surroundings.inventory)
        self._node_of = {guest.vmid: guest.node for guest in surroundings.inventory.guests}
        self._replicas = {(job.guest, job.target) for job in surroundings.replications}
        self._arrivals: Counter[str] = Counter()
        self._ha_companions = Companions(surroundings.rules)
        self._rules: defaultdict[int, list[HaRule]] = defaultdict(list)
        for rule in surroundings.rules:
            if rule.disabled:
                continue
            for vmid in rule.guests:
                self._rules[vmid].append(rule)

    def groups(self, movers: Sequence[Mover]) -> Iterable[list[Mover]]:
        groups: defaultdict[int, list[Mover]] = defaultdict(list)
        for mover in movers:
            groups[min(self._companions(mover))].append(mover)
        return groups.values()

    def place(self, group: list[Mover], nodes: Sequence[Node]) -> Move:
        first = group[0]
        if self._companions(first) - {mover.guest.vmid for mover in group}:
            raise _blocked("an HA rule keeps it with guests that are not moving", "Select those too.")
        for mover in group:
            self._check_untied(mover)
        memory = sum(mover.memory for mover in group)
        refusals = {}
        for node in sorted(nodes, key=lambda node: self._rank(first, node), reverse=True):
            if node.node == first.guest.node:
                continue
            try:
                space = self._check_fit(group, node, memory)
            except StewardError as error:
                refusals[node.node] = error
                continue
            self._capacity.give(node.node, memory, space)
            self._arrivals[node.node] += 1
            self._node_of |= {mover.guest.vmid: node.node for mover in group}
            warnings = [warning for mover in group for warning in self._failback(mover, node.node)]
            return Move(group, node.node, sum(space.values()), self._around.storage if space else None, warnings)
        raise nowhere(refusals)

    def _rules_of(self, mover: Mover) -> list[HaRule]:
        return self._rules[mover.guest.vmid] if mover.is_ha else []

    def _companions(self, mover: Mover) -> set[int]:
        vmid = mover.guest.vmid
        return self._ha_companions.moving_with([vmid]) if mover.is_ha else {vmid}

    def _rank(self, mover: Mover, node: Node) -> tuple[float, ...]:
        priority = max((rule.nodes.get(node.node, -1) for rule in self._rules_of(mover) if rule.nodes), default=0)
        has_replica = (mover.guest.vmid, node.node) in self._replicas
        was_chosen = self._around.destinations.get(mover.guest.vmid) == node.node
        return was_chosen, priority, has_replica, self._capacity.memory(node) or 0, -self._arrivals[node.node]

    def _is_local(self, mover: Mover, disk: Disk) -> bool:
        storage = self._capacity.storage(mover.guest.node, str(disk.storage))
        return storage is not None and not storage.shared

    def _check_untied(self, mover: Mover) -> None:
        """What holds it on its node, wherever it would go."""
        if devices := [key for key, value in mover.config.items() if _is_device(key, str(value), mover.is_on)]:
            raise _blocked(f"it uses devices of its node ({some(devices)})", "Remove them first.")
        for disk in mover.disks:
            if (disk.volume.startswith("/") or disk.volume == "cdrom") and not is_on(disk.properties.get("shared")):
                raise _blocked(f"{disk.key} is a path or device of its node", "Remove it first.")
            if not self._is_local(mover, disk) or disk.is_cloud_init:
                continue
            if disk.is_cdrom:
                raise _blocked(f"{disk.key} holds a local ISO", 'Eject it: configure_guest with iso="none".')
            if re.search(r"base(vol)?-[^/]+/", disk.volume):
                raise _blocked("it is a linked clone on local storage", "Move its disk with configure_disk first.")
            if mover.is_ha and self._around.storage:
                raise _blocked("HA cannot change a disk's storage as it migrates", "Leave `storage` out.")

    def _check_fit(self, group: list[Mover], node: Node, memory: int) -> Counter[str]:
        """Returns what they would copy to each storage there."""
        space: Counter[str] = Counter()
        for mover in group:
            self._check_rules(mover, node.node)
            known = self._around.bridges.get(node.node)
            for nic in mover.config.nics.values():
                if known and (bridge := parse_properties(nic).get("bridge")) and bridge not in known:
                    raise _blocked(f"it lacks the bridge {bridge}", "Add it there, or change the guest's NIC.")
            for disk in mover.disks:
                space.update(self._space_for(mover, disk, node.node))
        if memory and (full := no_room("its memory", memory, self._capacity.memory(node))):
            raise full
        for name, size in space.items():
            storage = self._capacity.storage(node.node, name)
            if storage and (full := no_room(name, size, self._capacity.space(storage))):
                raise full
        return space

    def _space_for(self, mover: Mover, disk: Disk, node: str) -> dict[str, int]:
        source = self._capacity.storage(mover.guest.node, str(disk.storage))
        if source is None:
            return {}  # No storage, or one hidden from the token, which Proxmox then judges.
        name = source.storage if source.shared else self._around.storage or source.storage
        target = self._capacity.storage(node, name)
        if not target or not target.is_available or not (source.shared or target.holds(DISK_CONTENT[mover.guest.kind])):
            next = "Enable it there." if source.shared else "Name another `storage` for its local disks."
            raise _blocked(f"it has no usable storage {name}", next)
        if source.shared or ((mover.guest.vmid, node) in self._replicas and name == source.storage):
            return {}
        if mover.config.has_snapshots and not disk.is_cloud_init:
            if source.plugintype not in ("zfspool", "btrfs") and not disk.volume.endswith(".qcow2"):
                raise _blocked(f"snapshots on {source.storage} cannot move", "Delete them first.")
            if mover.is_live:
                raise _blocked("local disks with snapshots cannot move live", "Shut it down, or delete them.")
        return {name: disk.size or 0}

    def _check_rules(self, mover: Mover, node: str) -> None:
        for rule in self._rules_of(mover):
            others = (vmid for vmid in rule.guests if vmid != mover.guest.vmid)
            is_taken = rule.kind == "apart" and any(self._is_or_will_be_on(vmid, node) for vmid in others)
            if is_taken or (rule.strict and rule.nodes and node not in rule.nodes):
                raise _blocked(f"the HA rule {rule.name} forbids it", "Choose another node, or change the rule.")

    def _is_or_will_be_on(self, vmid: int, node: str) -> bool:
        """Moves run in any order, so a node is not free until its guest has left."""
        guest = self._around.inventory.by_id.get(vmid)
        return guest is not None and node in (guest.node, self._node_of[vmid])

    def _failback(self, mover: Mover, node: str) -> list[str]:
        warnings = []
        for rule in self._rules_of(mover):
            online = {name: rank for name, rank in rule.nodes.items() if name not in self._around.inventory.down_nodes}
            returns = mover.is_on and not rule.nofailback and mover.guest.vmid not in self._around.stay_put
            if returns and online and online.get(node, -1) < max(online.values()):
                best = max(online, key=online.__getitem__)
                warnings.append(
                    f"HA will move {mover.guest.label} back to {best}, which its rule {rule.name} prefers. Turn its "
                    f"failback off, or run `ha-manager crm-command node-maintenance enable {best}`."
                )
        return warnings


def _is_device(key: str, value: str, is_on: bool) -> bool:
    """A mapped device may exist on other nodes too, but is not carried over while in use."""
    if re.fullmatch(r"(hostpci|usb)\d+", key):
        mapped = "mapping=" in value
        return "spice" not in value and (is_on or not mapped)
    if re.fullmatch(r"serial\d", key):
        return value != "socket"
    return bool(re.fullmatch(r"(parallel|dev)\d+|ivshmem", key) or (is_on and key.startswith("virtiofs")))
