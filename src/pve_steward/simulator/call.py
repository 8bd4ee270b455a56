"""What a handler is given, and the special answers it can return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .cluster import Cluster
from .errors import ApiError, bad_param
from .faults import Fault
from .privileges import Rights
from .state.access import ROOT
from .state.guests import Guest
from .state.nodes import Node
from .tasks import Task, Work


@dataclass
class Reply:
    """Data with keys beside it, such as `total`."""

    data: Any
    beside: dict[str, Any]


@dataclass
class Download:
    body: bytes
    content_type: str = "text/plain"


@dataclass
class Call:
    sim: Cluster
    user: str
    path: str
    params: dict[str, Any]
    local_node: str  # the node that the client is connected to
    fault: Fault = field(default_factory=Fault)
    held_seconds: float = 0.0  # how long the answer is held back

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.params.get(name, default)

    @cached_property
    def rights(self) -> Rights:
        return Rights(self.sim.access, self.user)

    @property
    def is_root(self) -> bool:
        return self.user == ROOT

    @property
    def node(self) -> Node:
        return self.sim.nodes[self["node"] if self.path.startswith("/nodes/") else self.local_node]

    @property
    def kind(self) -> str:
        """`qemu` or `lxc`, for paths below /nodes/{node}/{kind}."""
        return self.path.split("/")[3]

    @property
    def guest(self) -> Guest:
        return self.sim.guest_on(self.node.name, self.kind, self["vmid"])

    def root_only(self, *names: str) -> None:
        for name in names:
            if self.get(name) and not self.is_root:
                raise bad_param(name, "Only root may use this option.")

    def task(self, type: str, id: object, work: Work) -> Task:
        """Starts a task on this call's node. A handler returns it, and the client gets its UPID."""
        return self.sim.tasks.start(self.node.name, type, str(id), self.user, work, self.fault)

    def wait_for(self, task: Task, seconds: float) -> Task | None:
        """For `delay` parameters: null if the task ends in time, an error if it fails, or else its UPID."""
        self.held_seconds = min(task.pace, seconds)
        if task.pace > seconds:
            return task
        self.sim.tasks.hurry(task)
        if task.failed:
            raise ApiError(str(task.status))
        return None

    def page(self, rows: list[Any], default_limit: int = 50) -> Reply:
        start, limit = self.get("start", 0), self.get("limit", default_limit)
        return Reply(rows[start : start + limit if limit else None], {"total": len(rows)} if rows else {})
