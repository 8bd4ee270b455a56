"""The one error that callers see: a stable code, whether to try again, and the way to mend it."""

import difflib
from collections.abc import Iterable
from itertools import islice
from typing import Literal

Retry = Literal["no", "later", "after_fix"]


class StewardError(Exception):
    def __init__(self, code: str, message: str, next: str, retry: Retry = "after_fix") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.next = next
        self.retry = retry

    def as_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": shorten(self.message, 2000), "retry": self.retry, "next": self.next}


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
