"""One record holds all that we know of an endpoint. Each lies in its subject's `endpoints`, and is found there."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pve_steward.config.settings import Action, Risk
from pve_steward.discovery import import_all
from pve_steward.wire.routes import Routes

if TYPE_CHECKING:
    from pve_steward.gate.plan import EndState, Step
    from pve_steward.pve.inventory.reads import Guest
    from pve_steward.pve.inventory.view import Cluster
    from pve_steward.pve.review.loss import Loss, Request
    from pve_steward.pve.review.reach import Asked, Reach

Params = Mapping[str, Any]
Owners = Mapping[str, int | None]
"""The guest that each volume belongs to."""


class Effect(NamedTuple):
    risk: Risk
    action: Action
    also: tuple[Action, ...] = ()
    """Further actions that its parameters bring along."""


def usually(risk: Risk, action: Action, *, harmless: Collection[str] = ()) -> Callable[[Params], Effect]:
    """This risk, unless the request has a parameter that we do not know to be harmless. Then it is destructive."""
    return lambda params: Effect(risk if all(name in harmless for name in params) else "destructive", action)


class Privilege(NamedTuple):
    """The main one that a request needs."""

    path: str
    """Placeholders are filled from the request's path and parameters: "/vms/{vmid}"."""
    any_of: Sequence[str]


class Caveat(NamedTuple):
    """Where Proxmox does something that the request does not suggest."""

    says: str
    when: Callable[[Params], bool] = lambda params: True


class LossCheck(NamedTuple):
    find: Callable[[Request], Awaitable[list[Loss]]]
    if_unreadable: Loss
    """What is said in place of the names if they cannot be read."""


class Shows(Enum):
    """Whom the answer to a read can name. That decides what becomes of it where `allow` hides something."""

    ANYONE = auto()
    """In no form that could be filtered, so it is refused."""
    ONLY_WHAT_IS_ASKED = auto()
    """No guest, storage or node but those in its path and parameters."""
    OTHER_NODES = auto()
    """The same, and other nodes. It is refused only where `allow` hides a node."""
    ROWS = auto()
    """Each row, or the one object, says whom it is about. Hidden ones are left out."""
    ACL_PATHS = auto()
    """An object whose keys are ACL paths. Hidden ones are left out."""


_ROUTES: Routes[Endpoint] = Routes()


@dataclass(frozen=True, eq=False)
class Endpoint:
    """Making one declares it. Each default is what holds for an endpoint of which we know nothing."""

    operations: Sequence[str]
    """As Proxmox's schema spells them: "POST /nodes/{node}/qemu/{vmid}/status/start"."""
    _: KW_ONLY
    later_additions: Sequence[str] = ()
    """Beginnings of operations that a later Proxmox may add, and that must not be taken more lightly than these."""

    # Whether and how it may be sent.
    refused: str = ""
    """Why it cannot go through an assistant at all."""
    only_reads: bool | None = None
    """True for a harmless POST, False for an unsafe GET. Otherwise the method tells."""
    check_params: Callable[[Params], None] | None = None
    """Raises for parameters that write_api must not send."""
    tool: str = ""
    """The tool that covers it."""
    privilege: Privilege | None = None
    target_is_node: bool = False
    """Its parameter `target` names a node."""
    takes_guest_digest: bool = False
    byte_params: Collection[str] = ()
    """Proxmox takes each character of these for one byte, and dies on those above 255. So we send UTF-8's bytes."""

    # What it does.
    effect: Effect | Callable[[Params], Effect] = Effect("destructive", "other")  # noqa: RUF009
    borrows_a_disk: Callable[[Params, str, Owners], bool] | None = None
    """Given the ID in its path: whether it attaches another's volume, which makes it destructive."""
    reach: Callable[[Reach, Asked], Awaitable[None]] | None = None
    """Adds whom it reaches to the guest, node and storages that it names. Without one it cannot be attributed."""
    migrates_live: Callable[[Params], bool] | None = None
    """Whether it moves a running VM without stopping it, which `protect` allows."""
    command_line: Callable[[Params], list[str] | None] | None = None
    """What it amounts to for the setting `commands`, if not its `command`. None only fetches a command's output."""
    unsettles: Callable[[Step, Iterable[Guest]], set[int]] | None = None
    """Given the guests that run: those beyond its path whose state a script's later call can no longer rely on."""
    notes_field: str = ""
    """The parameter by which it replaces notes, which may hold a secret."""
    caveats: Sequence[Caveat] = ()
    losses: Sequence[LossCheck] = ()

    # How it ends.
    starts_task: bool = False
    """It answers with a task's ID, or with null if it has finished already."""
    instead_of_task: Sequence[str] = ()
    """Other answers that mean that it has started none."""
    end_state: Callable[[Cluster, Step], Awaitable[EndState | None]] | None = None
    """What must hold afterwards. None leaves that to the step, or to what write_api can tell by reading its path."""
    subtasks: Collection[str] = ()
    """Types of the tasks that its task starts on its node. It ends OK even if they fail."""
    failure_in: Callable[[Any], str | None] | None = None
    """Finds a failure inside an answer with status 200."""
    listing_is_reliable: bool = True
    """False where the list shows a creation or deletion late, or under another spelling."""
    by_position: bool = False
    """Its path ends in a position in a list of rules, which shifts with every change."""
    can_be_undone: bool = True
    """For a PUT: sending the earlier values takes it back."""

    # Its secrets. They hold for every method at the same path.
    secrets: Collection[str] = ()
    """Fields of its parameters and answers, beyond those that are secret everywhere."""
    secret_params: Collection[str] = ()
    """The same for its parameters alone."""
    secrets_in_answer: Callable[[Any], Iterable[str]] | None = None
    """Finds further fields, whose names only the answer tells."""
    issues_token: bool = False
    """Its answer can hold the secret of the token {userid}!{tokenid}, which is saved to a file."""

    # Its answer.
    shows: Shows = Shows.ANYONE
    row_is_about: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Turns a row into `vmid`, `node` and `storage`, where its own fields of those names do not tell."""
    guest_placeholder: str = "vmid"
    """The placeholder in its path that names a guest."""
    has_raw_bytes: bool = False
    """Its text is bytes as a log or a guest gave them, which Proxmox does not decode as UTF-8."""
    wraps_result: bool = False
    """It comes as {"result": ...}."""

    def __post_init__(self) -> None:
        for operation in self.operations:
            _ROUTES.add(operation, self)
        for beginning in self.later_additions:
            _ROUTES.add_fallback(beginning, self)


UNKNOWN = Endpoint([])
"""Stands for every operation without a record."""


@cache
def _routes() -> Routes[Endpoint]:
    """The records are loaded at the first look-up, so start-up does not wait for them."""
    import_all("pve_steward.pve", "endpoints")
    return _ROUTES


def endpoint_at(method: str, path: str) -> Endpoint:
    return _routes().find(method, path) or UNKNOWN


def endpoint_of(step: Step) -> Endpoint:
    return endpoint_at(step.method, step.path)


def endpoints_at(path: str) -> list[Endpoint]:
    """Under any method."""
    return _routes().find_all(path)


def path_values(method: str, path: str) -> dict[str, str]:
    """What the path has in place of each placeholder: {"node": "pve1", "vmid": "100"}. Empty without a record."""
    return _routes().values(method, path)


def all_endpoints() -> Mapping[str, Endpoint]:
    """By operation."""
    return _routes().by_operation
