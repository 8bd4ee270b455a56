"""Who is calling, and how this call can reach their person."""

import math
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from pve_steward.config.settings import Grant

LOCAL = "local:"

Answer = Literal["yes", "no", "dismissed", "opened"]
"""`opened` answers a link: the decision is then made on its page."""


@dataclass(frozen=True)
class Caller:
    name: str
    grant: Grant

    def owns(self, recorded_name: str) -> bool:
        """Only one account can open a store. Its name may differ between hosts, after `su`, or after a renaming."""
        return recorded_name == self.name or (recorded_name.startswith(LOCAL) and self.name.startswith(LOCAL))


def local_caller() -> Caller:
    """Whoever started the process. The settings alone limit them."""
    return Caller(f"{LOCAL}{_account_name()}", Grant(access="full"))


def _account_name() -> str:
    """The system is asked first, since the audit trail holds this name and each host passes other variables."""
    try:
        if sys.platform == "win32":
            return os.getlogin()
        import pwd

        return pwd.getpwuid(os.getuid()).pw_name
    except (KeyError, OSError):
        # A container may run under a number that has no account.
        return os.environ.get("LOGNAME") or os.environ.get("USER") or "unnamed"


@dataclass(frozen=True)
class Question:
    plan_id: str
    text: str
    link: str | None = field(default=None, repr=False)
    """The secret address of the plan's page, if the user is asked to open that."""


class AskLater(Exception):
    """Raised by an `ask` whose protocol ends the call with the question. The answer comes to `Gate.answer`."""

    def __init__(self, question: Question) -> None:
        self.question = question


class Stop(IntEnum):
    """How far a job is cancelled. The store holds these numbers."""

    NOT_WANTED = 0
    AT_ONCE = 1
    """No further step is sent."""
    AFTER_THOSE_BEGUN = 2
    """Guests that were begun are finished, and the others held back."""


async def _never() -> Stop:
    return Stop.NOT_WANTED


@dataclass(frozen=True)
class Session:
    caller: Caller
    client: str
    """The program that the call came through, for the audit trail."""
    ask: Callable[[Question], Awaitable[Answer]] | None = None
    progress: Callable[[float, int, str], Awaitable[None]] | None = None
    command_line: bool = False
    assume_yes: bool = False
    in_script: bool = False
    hand_link: Callable[[Question], Awaitable[Answer]] | None = None
    """Like `ask`, for a question with a link."""
    deadline: float = math.inf
    """On the monotonic clock: when the call must answer, whatever it was asked to wait for."""
    stop_wanted: Callable[[], Awaitable[Stop]] = _never
    """Asked once the call has been cancelled: what that means for its job."""
