"""Numbers in Proxmox's answers. One outside its bounds is None where that is allowed, and else a `bad_answer`."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

LARGEST = 2**63 - 1
START_OF_2008 = 1_199_145_600
END_OF_9999 = 253_402_300_799

Amount = Annotated[float, Meta(ge=-1e20, le=1e20)]
"""A sample. It can dip below zero, as a rate does when its counter starts again."""
Whole = Annotated[int, Meta(ge=0, le=LARGEST)]
Timestamp = Annotated[int, Meta(ge=0, le=END_OF_9999)]


def known_time(timestamp: int | None) -> int | None:
    """Proxmox sends 0 for a time that it lacks, and made nothing before 2008. Neither may pass for "very old"."""
    return timestamp if timestamp and timestamp >= START_OF_2008 else None


def whole(value: object) -> int | None:
    """A number inside text or a config. None unless it is plain digits, and few enough to be a real one."""
    text = str(value)
    return int(text) if len(text) < 19 and text.isascii() and text.isdecimal() else None


def wholes(words: Iterable[object]) -> list[int]:
    return [number for word in words if (number := whole(word)) is not None]
