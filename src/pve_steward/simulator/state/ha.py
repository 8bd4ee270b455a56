"""High availability: what was asked for, and what its manager is doing."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class HaResource:
    sid: str  # vm:100 or ct:101
    state: str = "started"  # as requested
    options: dict[str, Any] = field(default_factory=dict)  # group, failback, max_restart, max_relocate, comment
    error: bool = False
    failed_starts: int = 0
    move_to: str | None = None
    unreachable: str | None = None  # the node that its last move failed to reach
    stop_timeout: int = 60
    activity: str | None = None  # the manager's state while one of its tasks runs

    @property
    def vmid(self) -> int:
        return int(self.sid.partition(":")[2])


@dataclass
class HaGroup:
    name: str
    nodes: str  # pve1:2,pve2:1
    restricted: bool = False
    nofailback: bool = False
    comment: str = ""


@dataclass
class HaRule:
    name: str
    type: str  # node-affinity or resource-affinity
    resources: str  # vm:100,ct:101
    nodes: str = ""
    strict: bool = False
    affinity: str = ""  # positive or negative
    disable: bool = False
    comment: str = ""


@dataclass
class Ha:
    resources: dict[str, HaResource] = field(default_factory=dict)
    groups: dict[str, HaGroup] = field(default_factory=dict)
    rules: dict[str, HaRule] = field(default_factory=dict)
    round_due: bool = False

    def managing(self, sid: str) -> HaResource | None:
        resource = self.resources.get(sid)
        return resource if resource and resource.state != "ignored" else None

    def forget(self, sid: str) -> None:
        self.resources.pop(sid, None)
        for rule in list(self.rules.values()):
            rule.resources = ",".join(each for each in rule.resources.split(",") if each != sid)
            if not rule.resources:
                del self.rules[rule.name]
