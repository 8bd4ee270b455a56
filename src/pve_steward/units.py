"""Sizes, times and text as results show them, and sizes as callers type them."""

import re
import time
from collections.abc import Iterable

from pve_steward.errors import invalid, shorten

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
DAY = 86400
GIB = 1 << 30
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


def tidy(number: float, digits: int = 1) -> float:
    """Rounded, and without `.0`, which costs two tokens."""
    rounded = round(number, digits)
    return int(rounded) if float(rounded).is_integer() else rounded


def gib(size: float | None) -> float | None:
    return None if size is None else tidy(size / GIB, 1 if size >= GIB else 3)


def percent(part: float | None, whole: float | None = 1, digits: int = 0) -> float | None:
    return tidy(100 * part / whole, digits) if part is not None and whole else None


def days(seconds: float | None) -> float | None:
    return None if seconds is None else tidy(seconds / DAY)


def age_days(timestamp: float | None) -> float | None:
    return None if timestamp is None else days(time.time() - timestamp)


def utc(timestamp: float | None) -> str | None:
    return None if timestamp is None else time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(timestamp))


def size_text(size: float) -> str:
    unit = next((unit for unit in "TGMK" if size >= UNITS[unit]), "")
    return f"{tidy(size / UNITS[unit])} {unit}iB" if unit else f"{int(size)} B"


def without_ages(text: str) -> str:
    """For comparing two texts that were written at different times."""
    return re.sub(r"-?\b[0-9.]+ days?\b", "", text)


def without_load(text: str) -> str:
    """Likewise without sizes and percentages."""
    return re.sub(r"\b[0-9.]+(?: [KMGT]iB\b| B\b|%)", "", text)


def id_ranges(ids: Iterable[int]) -> list[str]:
    """As selectors take them: 100-103, 107."""
    runs: list[list[int]] = []
    for vmid in sorted(ids):
        if runs and vmid == runs[-1][-1] + 1:
            runs[-1].append(vmid)
        else:
            runs.append([vmid])
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """Text from the cluster, unable to forge a line, a prompt or a terminal sequence."""
    return UNPRINTABLE.sub(" ", text).strip()


def typed_size(text: str, argument: str) -> tuple[int, bool]:
    """The bytes of `8G`, `1.5 GiB` or `+10G`, and whether they are to be added. Units are binary, as in Proxmox."""
    found = re.fullmatch(r"\s*(\+?)\s*([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([KMGT])(?:I?B)?\s*", text.upper())
    if not found:
        raise invalid(f"{argument} '{shorten(text, 40)}' is not a size with a unit.", "Write 512M, 8G, 1.5T or +10G.")
    return int(float(found[2]) * UNITS[found[3]]), bool(found[1])
