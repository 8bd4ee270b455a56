"""Which guests can move to which node, and what keeps the others. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pve_steward.errors import StewardError, some
from pve_steward.pve.guests.decisions.placement import Capacity, no_room, nowhere
from pve_steward.pve.ha.decisions import Companions, nodes_in_maintenance, refusal_of_maintenance
from pve_steward.pve.ha.reads import HaRule
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.migration.decisions.movers import Move, Mover, Surroundings
from pve_steward.pve.migration.decisions.obstacles import Obstacles, blocked, host_devices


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


class _Planner:
    def __init__(self, surroundings: Surroundings) -> None:
        self._around = surroundings
        self._capacity = Capacity(surroundings.inventory, surroundings.zfs_caches)
        self._node_of = {guest.vmid: guest.node for guest in surroundings.inventory.guests}
        self._obstacles = Obstacles(surroundings, self._capacity)
        self._in_maintenance = nodes_in_maintenance(surroundings.inventory)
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
            raise blocked("an HA rule keeps it with guests that are not moving", "Select those too.")
        for mover in group:
            self._obstacles.check_can_leave(mover)
        memory = sum(mover.memory for mover in group)
        refusals = {}
        for node in sorted(nodes, key=lambda node: self._rank(first, node), reverse=True):
            if node.node == first.guest.node:
                continue
            try:
                space, warnings = self._check_fit(group, node, memory)
            except StewardError as error:
                refusals[node.node] = error
                continue
            self._capacity.give(node.node, memory, space)
            self._arrivals[node.node] += 1
            self._node_of |= {mover.guest.vmid: node.node for mover in group}
            warnings += [warning for mover in group for warning in self._failback(mover, node.node)]
            warnings += [
                f"{mover.guest.label} starts on {node.node} only if that has the devices of {some(devices)}."
                for mover in group
                if (devices := host_devices(mover.config))
            ]
            return Move(group, node.node, sum(space.values()), self._around.storage if space else None, warnings)
        raise nowhere(refusals)

    def _rules_of(self, mover: Mover) -> list[HaRule]:
        return self._rules[mover.guest.vmid] if mover.is_ha else []

    def _companions(self, mover: Mover) -> set[int]:
        vmid = mover.guest.vmid
        return self._ha_companions.moving_with([vmid]) if mover.is_ha else {vmid}

    def _rank(self, mover: Mover, node: Node) -> tuple[float, ...]:
        priority = max((rule.nodes.get(node.node, -1) for rule in self._rules_of(mover) if rule.nodes), default=0)
        has_replica = self._obstacles.has_replica(mover, node.node)
        was_chosen = self._around.destinations.get(mover.guest.vmid) == node.node
        return was_chosen, priority, has_replica, self._capacity.memory(node) or 0, -self._arrivals[node.node]

    def _check_fit(self, group: list[Mover], node: Node, memory: int) -> tuple[Counter[str], list[str]]:
        """Returns what they would copy to each storage there, and warnings."""
        space: Counter[str] = Counter()
        warnings = []
        for mover in group:
            self._check_rules(mover, node.node)
            warnings += self._check_bridges(mover, node.node)
            space.update(self._obstacles.check_can_arrive(mover, node.node))
        if memory and (full := no_room("its memory", memory, self._capacity.memory(node))):
            raise full
        return space, [*warnings, *self._check_space(space, node.node)]

    def _check_bridges(self, mover: Mover, node: str) -> list[str]:
        here, there = self._around.bridges.get(mover.guest.node), self._around.bridges.get(node)
        missing = sorted(mover.config.bridges - set(there)) if there else []
        # One that its own node does not list either may be hidden from the token.
        certain = [bridge for bridge in missing if here is None or bridge in here]
        if certain and (mover.is_on or not self._around.may_stay_off):
            raise blocked(f"it lacks the bridge {certain[0]}", "Add it there, or change the guest's NIC.")
        return [f"{mover.guest.label} starts on {node} only if that has the bridge {bridge}." for bridge in missing]

    def _check_space(self, space: Counter[str], node: str) -> list[str]:
        """A named storage may be overcommitted unless it is thick, as for a new guest."""
        warnings = []
        for name, size in space.items():
            storage = self._capacity.storage(node, name)
            if not storage or not (full := no_room(name, size, self._capacity.space(storage))):
                continue
            if storage.plugintype == "lvm":
                raise full
            if name != self._around.storage:
                raise StewardError(full.code, full.message, "Free some, or name a thin `storage` to overcommit it.")
            warnings.append(f"Overcommitted on {node}, with {full.message}. Its guests stall when it fills.")
        return warnings

    def _check_rules(self, mover: Mover, node: str) -> None:
        if mover.is_ha and node in self._in_maintenance:
            raise refusal_of_maintenance(node)
        for rule in self._rules_of(mover):
            others = (vmid for vmid in rule.guests if vmid != mover.guest.vmid)
            is_taken = rule.kind == "apart" and any(self._is_or_will_be_on(vmid, node) for vmid in others)
            if is_taken or (rule.strict and rule.nodes and node not in rule.nodes):
                raise blocked(f"the HA rule {rule.name} forbids it", "Choose another node, or change the rule.")

    def _is_or_will_be_on(self, vmid: int, node: str) -> bool:
        """Moves run in any order, so a node is not free until its guest has left."""
        guest = self._around.inventory.by_id.get(vmid)
        return guest is not None and node in (guest.node, self._node_of[vmid])

    def _failback(self, mover: Mover, node: str) -> list[str]:
        warnings, closed = [], self._around.inventory.down_nodes | self._in_maintenance
        for rule in self._rules_of(mover):
            online = {name: rank for name, rank in rule.nodes.items() if name not in closed}
            returns = mover.is_on and not rule.nofailback and mover.guest.vmid not in self._around.stay_put
            if returns and online and online.get(node, -1) < max(online.values()):
                best = max(online, key=online.__getitem__)
                warnings.append(
                    f"HA will move {mover.guest.label} back to {best}, which its rule {rule.name} prefers. Turn its "
                    f"failback off, or run `ha-manager crm-command node-maintenance enable {best}`."
                )
        return warnings
