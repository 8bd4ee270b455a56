"""Reads back what a step has done, where facts cannot express it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import msgspec

from pve_steward.errors import StewardError

if TYPE_CHECKING:
    from pve_steward.gate.plan import Step

V = TypeVar("V")


@dataclass(frozen=True)
class Finished(Generic[V]):
    view: V
    """Its inventory is from before the job."""
    step: "Step"
    task_id: str
    answer: Any
    """The server's answer, with its secrets. None if it was lost, or if the job is settled after a restart."""


class Report(NamedTuple):
    detail: str = ""
    result: dict[str, Any] = {}
    """Merged into the change's `result`: lists are joined, and other values replaced."""


class ReadBack:
    """Declare one as `class NewBackup(Struct, ReadBack, tag="new_backup")`.

    It is stored with its step, under that tag. So the class may be renamed, but its tag and fields are part of the
    store's format.
    """

    __slots__ = ()

    async def read(self, finished: Finished[Any]) -> Report:
        """Raising `not_as_planned` fails the step. Any other error leaves it unknown."""
        raise NotImplementedError


def decode_read_back(_: type, stored: dict[str, Any]) -> ReadBack:
    declared: list[Any] = ReadBack.__subclasses__()
    by_tag: dict[str, type[ReadBack]] = {each.__struct_config__.tag: each for each in declared}
    return msgspec.convert(stored, by_tag[stored["type"]])


def not_as_planned(message: str, next: str = "Look at the present state before you try again.") -> StewardError:
    return StewardError("not_as_planned", message, next)
