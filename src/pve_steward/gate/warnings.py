"""What a call could not see, and what else its caller should know."""

import re
from collections.abc import Awaitable
from typing import TypeVar

from pve_steward.errors import StewardError, abridge, some

T = TypeVar("T")

MAX_WARNINGS = 12
ID_OR_PATH = re.compile(r"\S*[\d/]\S*")


def without_cause(warning: str) -> str:
    """What stayed unread, where the warning tells of a failed read."""
    return warning.partition(": ")[0] if warning.startswith("Could not read ") else warning


class Warnings:
    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self.left_alone: list[str] = []
        """Those that only say what a plan skips. See `Plan.left_alone`."""
        self.read_errors: list[StewardError] = []
        self._unseen: dict[tuple[str, str, str], tuple[StewardError, list[str]]] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def add_left_alone(self, text: str) -> None:
        self.add(text)
        self.left_alone.append(text)

    def unseen(self, what: str, error: StewardError, subject: str = "") -> None:
        """Notes something that could not be read. Alike failures become one warning."""
        self.read_errors.append(error)
        cause = ID_OR_PATH.sub("", abridge(error.message))
        self._unseen.setdefault((what, error.code, cause), (error, []))[1].append(subject)

    async def attempt(self, what: str, read: Awaitable[T], subject: str = "") -> T | None:
        """The answer, or None and a warning."""
        try:
            return await read
        except StewardError as error:
            self.unseen(what, error, subject)
            return None

    @property
    def failed_reads(self) -> list[str]:
        sentences = []
        for (what, *_), (error, subjects) in self._unseen.items():
            whose = f" of {some(subjects, 5)}" if any(subjects) else ""
            sentences.append(f"Could not read {what}{whose}: {abridge(error.message).rstrip('.')}. {error.next}")
        return sentences

    @property
    def all(self) -> list[str]:
        """For a plan, of which nothing is cut."""
        return [*self._texts, *self.failed_reads]

    @property
    def first(self) -> list[str]:
        """For the answer to a read."""
        every = self.all
        more = len(every) - MAX_WARNINGS
        return [*every[:MAX_WARNINGS], f"{more} more warnings; narrow the question."] if more > 0 else every
