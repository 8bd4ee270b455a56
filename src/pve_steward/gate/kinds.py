"""All that the gate, the jobs and the toolkit know of a target. Each kind of target supplies these."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from pve_steward.config.settings import Access, Grant, Settings
from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Plan, Reviewed, Step, ToolCall
from pve_steward.gate.warnings import Warnings
from pve_steward.wire.connection import Connection
from pve_steward.wire.reader import Reader


class View:
    """One target as one call sees it. It can only read. Tools are given their kind's subclass."""

    def __init__(self, name: str, settings: Settings, api: Reader, access: Access) -> None:
        self.name = name
        self.settings = settings
        self.target = settings.targets[name]
        self.api = api
        self.access = access
        self.warnings = Warnings()
        self.missing_terms: dict[str, StewardError] | None = None
        """Set where one list spans several targets. A selector's terms that name nothing here are noted in it."""

    async def look_around(self) -> None:
        """Reads what every plan starts from, and warns of what cannot be seen."""


V = TypeVar("V", bound=View)


class EndedTask(NamedTuple):
    warnings: str
    started: float
    only_requests: bool
    """It has only handed the work to another service, so its end proves nothing."""


class Handover(Protocol):
    """Work that a step has left to a service of the target, which does it in its own time."""

    async def check_not_dropped(self) -> None:
        """Raises once it is plain that the service will not do it."""

    async def wait_until_concluded(self) -> None:
        """The work shows before the service has finished with it, and can take more."""


class Review(Protocol):
    """Holds one plan against the caller's scope and the target's state, from its making to its last step."""

    async def admit(self, plan: Plan) -> Reviewed:
        """Judges each step's risk and whom it reaches, or raises."""

    async def lacking_privileges(self, steps: Sequence[Step]) -> list[str]:
        """A warning for each step that the target would refuse."""

    async def wait_until_ready(self, number: int, reviewed: Reviewed) -> None:
        """Waits for work of the target's own that would undo the step. Raises if that takes too long."""

    async def handover(self, number: int, reviewed: Reviewed) -> Handover | None:
        """For a step that has just been sent."""

    def rechecked(
        self, number: int, reviewed: Reviewed, seen: Observation
    ) -> AbstractAsyncContextManager[dict[str, Any]]:
        """Raises unless all that the step rests on still holds. Gives the parameters to send; held until it ends."""

    async def mend(self, number: int, reviewed: Reviewed, refusal: StewardError) -> bool:
        """Whether it has changed the plan so that a step that was refused, and did nothing, can be sent again."""

    async def note_done(self, number: int, reviewed: Reviewed) -> None:
        """Our own step may have changed what later ones rest on."""


class Target(Protocol[V]):
    """One configured server or cluster, for as long as the process runs."""

    connection: Connection

    def view(self, grant: Grant, access: Access) -> V: ...

    async def draft(self, view: V, call: ToolCall, tool: Callable[[], Awaitable[Plan]]) -> Plan:
        """Runs a change tool with the choices that `call` keeps, on what earlier drafts in this view will leave."""

    async def foresee(self, view: V, steps: Iterable[Step]) -> None:
        """Notes what these steps will leave, for the drafts that follow."""

    def subject_of(self, step: Step) -> str:
        """What a step is about. Steps on one subject run in order, and plans are compared subject by subject."""

    def review(self, view: V) -> Review: ...

    async def send(self, step: Step, params: dict[str, Any]) -> Any:
        """The only way in which anything that changes a target is sent."""

    def forget_what_changed(self, sent: Iterable[Step]) -> None:
        """Drops what this process remembers and these steps outdate. Another process may have sent them."""

    def task_in(self, step: Step, answer: Any) -> str:
        """The answer if it should be a task's ID, whether or not it is understood. Else empty."""

    async def follow(self, task_id: str) -> EndedTask:
        """Waits for its end. Raises its error if it failed, and `Unknown` if it cannot be followed."""

    def percent_of(self, task_id: str) -> int | None:
        """How far the task had got at the last look. Asking is what keeps this fresh."""

    async def close(self) -> None: ...
