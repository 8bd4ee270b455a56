"""Votes and quorum, as corosync counts them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pve_steward.pve.nodes.reads import Member, QDevice


@dataclass(frozen=True)
class Quorum:
    left: int
    """The votes that are present."""
    total: int

    @property
    def needed(self) -> int:
        return self.total // 2 + 1

    @property
    def holds(self) -> bool:
        return self.left >= self.needed


def quorum_without(
    node: str | None, members: Sequence[Member], votes: Mapping[str, int], qdevice: QDevice | None
) -> Quorum:
    """The votes once this node is down, or with None the votes as they are now."""
    nodes = [member for member in members if member.type == "node"]
    total = sum(votes.get(member.name, 1) for member in nodes)
    left = sum(votes.get(member.name, 1) for member in nodes if member.online and member.name != node)
    if qdevice is None:
        return Quorum(left, total)
    # A QDevice that is not connected still counts towards the total, like a node that is down.
    extra = _qdevice_votes(qdevice, len(nodes), total)
    return Quorum(left + extra if qdevice.is_connected else left, total + extra)


def survives_any_node(members: Sequence[Member], votes: Mapping[str, int], qdevice: QDevice | None) -> bool:
    """Whether the quorum holds whichever one node fails next."""
    online = [member.name for member in members if member.type == "node" and member.online]
    return all(quorum_without(node, members, votes, qdevice).holds for node in online)


def qdevice_fault(qdevice: QDevice | None) -> str | None:
    if qdevice is None or qdevice.is_connected:
        return None
    return f"the QDevice casts no vote ({qdevice.state or 'no state'})"


def _qdevice_votes(qdevice: QDevice, node_count: int, node_votes: int) -> int:
    """It has one vote, but under "last man standing" (LMS) enough to keep a single node quorate."""
    usual = "LMS" if node_count % 2 == 1 else "Fifty-Fifty split"  # What `pvecm qdevice setup` chooses.
    is_last_man_standing = (qdevice.algorithm or usual) == "LMS"
    return node_votes - 1 if is_last_man_standing else 1
