"""Whether a cluster keeps its quorum without one of its nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct

from pve_steward.pve.nodes.reads import Member
from pve_steward.wire.numbers import Whole
from pve_steward.wire.reader import Json, Reader


class _Voter(Struct):
    name: str
    quorum_votes: Whole = 1


@dataclass(frozen=True)
class Quorum:
    left: int
    total: int

    @property
    def needed(self) -> int:
        return self.total // 2 + 1

    @property
    def holds(self) -> bool:
        return self.left >= self.needed


async def read_votes(api: Reader) -> dict[str, int]:
    return {voter.name: voter.quorum_votes for voter in await api.rows("/cluster/config/nodes", _Voter)}


async def has_arbiter(api: Reader) -> bool:
    """Whether a QDevice is connected."""
    status: Json | None = (await api.envelope("/cluster/config/qdevice", Json | None)).data
    return (status or {}).get("State") == "Connected"


def quorum_without(node: str, members: Sequence[Member], votes: Mapping[str, int], arbiter: bool) -> Quorum:
    """A QDevice counts as one vote, which it has in the even-sized clusters that it is meant for."""
    nodes = [member for member in members if member.type == "node"]
    left = sum(votes.get(member.name, 1) for member in nodes if member.online and member.name != node)
    return Quorum(left + arbiter, sum(votes.get(member.name, 1) for member in nodes) + arbiter)
