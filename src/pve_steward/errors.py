"""The one error that callers see: a stable code, whether to try again, and the way to mend it."""

import difflib
from collections.abc import Iterable
from itertools import islice
from typing import Literal, TypedDict

# Programs act on these, so none is ever renamed.
ErrorCode = Literal[
    "access_denied",
    "agent_unavailable",
    "already_exists",
    "ambiguous",
    "audit_broken",
    "auth_failed",
    "backup_limit",
    "bad_answer",
    "bad_config",
    "bad_cursor",
    "bad_host",
    "bad_origin",
    "busy",
    "cancelled",
    "cannot_migrate",
    "clock_ahead",
    "command_denied",
    "connection_lost",
    "draining",
    "exists",
    "guest_not_on_node",
    "id_taken",
    "in_use",
    "internal_error",
    "interrupted",
    "invalid_argument",
    "issuer_unreachable",
    "job_running",
    "last_backup",
    "limit_reached",
    "locked",
    "needs_terminal",
    "no_quorum",
    "no_room",
    "no_undo",
    "node_unreachable",
    "not_a_read",
    "not_as_planned",
    "not_configured",
    "not_found",
    "not_ready",
    "out_of_scope",
    "outcome_unknown",
    "partial_view",
    "permission_denied",
    "plan_changed",
    "plan_declined",
    "plan_expired",
    "plan_stale",
    "plan_used",
    "protected",
    "proxmox_error",
    "root_only",
    "script_conflict",
    "script_error",
    "script_limit",
    "ssh_refused",
    "ssh_untrusted",
    "still_running",
    "storage_unavailable",
    "store_too_new",
    "store_unavailable",
    "task_failed",
    "timeout",
    "tls_untrusted",
    "too_large",
    "too_many_requests",
    "tour_failed",
    "unauthenticated",
    "unreachable",
    "unsupported",
    "wrong_method",
    "wrong_phrase",
    "wrong_state",
]
Retry = Literal["no", "later", "after_fix"]


class ErrorDict(TypedDict):
    """An error as every interface returns it."""

    code: ErrorCode
    message: str
    retry: Retry
    next: str


class StewardError(Exception):
    def __init__(self, code: ErrorCode, message: str, next: str, retry: Retry = "after_fix") -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.next = next
        self.retry: Retry = retry

    def as_dict(self) -> ErrorDict:
        return {"code": self.code, "message": abridge(self.message, 2000), "retry": self.retry, "next": self.next}


def invalid(message: str, next: str) -> StewardError:
    return StewardError("invalid_argument", message, next)


def not_found(kind: str, name: object, known: Iterable[str], next: str) -> StewardError:
    return StewardError("not_found", f"No {kind} '{shorten(str(name))}'.{did_you_mean(str(name), known)}", next)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that names the near matches, with a leading space; empty if there is none."""
    spellings = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower()[:80], spellings, n=3)
    return f" Did you mean {' or '.join(spellings[match] for match in near)}?" if near else ""


def some(names: Iterable[object], limit: int = 8) -> str:
    """The first few names and a count of the rest, so that a message stays short on any cluster."""
    remaining = iter(names)
    shown = ", ".join(str(name) for name in islice(remaining, limit))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more} more" if more else shown


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def abridge(text: str, limit: int = 200) -> str:
    """Cuts the middle out of an error's text, which begins with what failed and ends with why."""
    head = (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"
