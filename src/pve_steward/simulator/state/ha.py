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
    move_to: str | None = None  # a command that the manager has yet to read
    stop_timeout: int | None = None  # likewise; 0 cuts the power
    unreachable: str | None = None  # the node that its last move failed to reach
    returns_to: str | None = None  # the node that it left for maintenance
    queued: bool = False  # the manager has not seen it yet
    resting_state: str = ""  # started or stopped: the manager's state while it has no `activity`
    activity: str | None = None  # the manager's state from the start of one of its tasks to the round after its end
    moving_from: str | None = None

    def __post_init__(self) -> None:
        self.resting_state = self.wanted

    @property
    def wanted(self) -> str:
        return "started" if self.state == "started" else "stopped"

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
    master: str | None = None  # None is whichever node is asked
    maintenance: set[str] = field(default_factory=set)  # nodes
    disarm_mode: str | None = None  # freeze or ignore
    disarmed: bool = False  # disarming is complete
    frozen: bool = False  # lasts a round beyond arming
    arming_commands: list[str | None] = field(default_factory=list)  # each one's `disarm_mode`
    round_due_since: float | None = None

    @property
    def has_manager(self) -> bool:
        """No node takes that role before there is something to manage."""
        return bool(self.maintenance or self.disarm_mode) or any(not each.queued for each in self.resources.values())

    def managing(self, sid: str) -> HaResource | None:
        resource = self.resources.get(sid)
        return resource if resource and resource.state != "ignored" and self.disarm_mode != "ignore" else None

    def forget(self, sid: str) -> None:
        self.resources.pop(sid, None)
        for rule in list(self.rules.values()):
            rule.resources = ",".join(each for each in rule.resources.split(",") if each != sid)
            if not rule.resources:
                del self.rules[rule.name]
