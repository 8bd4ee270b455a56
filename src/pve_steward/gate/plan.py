"""A plan is data: requests, the state they rest on, and the state they must leave. It is stored as JSON."""

from typing import Any, Literal

from msgspec import Struct, field

from pve_steward.config.settings import Action, Risk
from pve_steward.errors import ErrorCode
from pve_steward.gate.read_back import ReadBack

Method = Literal["GET", "POST", "PUT", "DELETE", "SSH"]
StepStatus = Literal["waiting", "sending", "running", "done", "failed", "skipped", "unknown"]

MAX_STEPS = 25_000


class Fact(Struct, omit_defaults=True):
    """Something that a GET of `path` must show.

    `row` picks the row of a list that has these fields. In `has`, None means absent, a bool compares as a flag,
    a list as a set of words, a dict as some keys of a property string, and anything else as text or a number.
    A dotted name reaches into an object.
    """

    says: str
    """A clause that is true while the fact holds: "web (100) is running"."""
    path: str
    has: dict[str, Any] = {}
    params: dict[str, Any] = {}
    row: dict[str, Any] = {}
    absent: bool = False
    """The row, or the object, must not exist."""
    restarted: bool = False
    """Its `uptime` must be shorter than the time since the step was sent."""
    recent: bool = False
    """For `fails_if`: its `starttime` must not be before that of the step's own task."""


class EndState(Struct, omit_defaults=True):
    """How a step is known to be done."""

    expect: list[Fact] = []
    """Must hold afterwards. This also settles a request whose answer was lost."""
    fails_if: list[Fact] = []
    """For work that HA does in its own time. Only these prove a failure: a wait that runs out leaves it unknown."""
    patience: float = 3
    """Seconds that `expect` may take to hold once the task has ended."""
    verify_last: bool = False
    """Check `expect` after all steps, so that one listing serves them all."""
    read_back: ReadBack | None = None
    """A further read, for what facts cannot express: a new volume, an address, a command's output."""


class Step(Struct, omit_defaults=True):
    """One request."""

    summary: str
    method: Method
    path: str
    params: dict[str, Any] = {}
    guards: list[Fact] = []
    """Read again just before it is sent."""
    end: EndState = field(default_factory=EndState)
    chain: str = ""
    """Steps of one chain run in order, and a failure skips the rest. By default each guest has its own."""
    stage: int = 0
    """A stage starts when those before it are done, and not at all if one of their steps failed."""
    free_id: str = ""
    """The parameter that holds a new guest's ID. If someone else takes that ID first, the gate picks another."""
    earlier: dict[str, Any] = {}
    """The values that it replaces, for the audit trail."""
    leaves: str = ""
    """Tells the caller what is left behind if this step is done but a later one of its chain is not."""
    undo: "list[Step]" = []
    """Steps that take it back. Their guards hold only while nobody has changed it since."""
    configured_retention: bool = False
    """It deletes a backup under the retention in the config, the one thing that may do so to a protected guest."""
    call: int = 0
    """Which of the plan's `calls` made it."""

    @property
    def request(self) -> str:
        return f"{self.method} {self.path}"


class ToolCall(Struct, omit_defaults=True):
    """The call behind a plan, kept so that the plan can be made again."""

    tool: str = ""
    """Empty where the steps come from an earlier job, as in an undo. Those are only judged again."""
    summary: str = ""
    arguments: dict[str, Any] | None = None
    """The store holds None where they contain a secret."""
    picks: dict[str, Any] = {}
    """What the tool chose by itself, such as a node or a free ID. The next plan makes the same choices."""
    guests_left: list[int] | None = None
    """For a retry: its selectors match only these."""
    finished: list[tuple[str, str]] = []
    """For a retry: the subject and request of each step that must not be repeated."""


class Plan(Struct, omit_defaults=True):
    """What a change tool returns. Without steps the answer is `unchanged`, and the summary says why."""

    summary: str
    """One short sentence. It is also the confirmation phrase."""
    steps: list[Step] = []
    warnings: list[str] = []
    facts: dict[str, Any] = {}
    """Figures for programs, such as what was picked. They are returned as `expected`, then as `result`."""
    include_last: bool = True
    """Whether it may delete a guest's last backup on a storage. The gate says so in the plan either way."""
    parallel: int | None = None
    """Steps at once on a node, if fewer than the target's setting."""
    identities: dict[int, str] = {}
    """For a plan made from an earlier job: who these guests were then."""
    calls: list[ToolCall] = []
    """One, or several for a script. The toolbox fills this in."""
    left_alone: list[str] = []
    """Those of `warnings` that only say what the plan skips. A new one is no danger, so it makes no plan stale."""


class SeenGuest(Struct):
    config_path: str
    digest: str | None
    identity: str
    data: str = ""
    """A fingerprint of its volumes and its newest snapshot."""


class DeletedBackup(Struct):
    """Enough to sum up many of them for the approver."""

    storage: str
    vmid: int
    day: str | None


class Judged(Struct, omit_defaults=True):
    """What the gate found that one step does."""

    risk: Risk
    guests: dict[int, str] = {}
    """The label of each guest that it concerns."""
    creates: int | None = None
    action: Action = "other"
    deletes: DeletedBackup | None = None
    secret_fields: frozenset[str] = frozenset()
    """Parameters that are secret here, beyond those that are everywhere."""


class Reviewed(Struct):
    """A plan that passed the policy, with what the gate saw then."""

    plan: Plan
    risk: Risk
    guests: dict[int, SeenGuest] = {}
    survivors: dict[str, list[str]] = {}
    judged: list[Judged] = []
    """One for each step."""
    moves_protected_guest: bool = False
    limits: str = ""
    """A fingerprint of the settings that it was judged under. See `Targets.limits`."""


class Progress(Struct, omit_defaults=True):
    """What became of one step."""

    status: StepStatus = "waiting"
    detail: str = ""
    code: ErrorCode | None = None
    next: str = ""
    is_temporary: bool = False
    """Its failure will pass without anyone mending anything."""
    sent_at: float = 0
    upid: str = ""
    answered: bool = False
    held_before: bool = False
    """`expect` held before it was sent, so it cannot prove that a request without an answer arrived."""
    result: dict[str, Any] = {}
