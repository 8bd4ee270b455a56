"""Whose a backup seems to be, by its notes. They default to the guest's name, and a job may put more around it."""

import re
from collections.abc import Iterable, Sequence

from pve_steward.pve.inventory.reads import Guest

NAME_LIKE = re.compile(r"[\w.-]+(?:(?:[,;:/|] ?| [-|/] )[\w.-]+){0,3}")
VARIABLE = re.compile(r"\{\{\w+\}\}")


def fixed_words(template: str) -> list[str]:
    """What a job's `notes-template` puts beside its variables."""
    return [word for part in VARIABLE.split(template) if (word := part.strip(" .-_"))]


def misfits(notes: str, guests: Sequence[Guest], own_words: Sequence[str]) -> list[Guest]:
    """Of the guests whose IDs have backups with these notes. What several have, and fits none, is a fixed text."""
    others = [guest for guest in guests if _names_another(notes, guest, own_words)]
    return [] if len(others) == len(guests) > 1 else others


def _names_another(notes: str, guest: Guest, own_words: Iterable[str]) -> bool:
    """`web-pve2` is web's if pve2 is one of `own_words`. `web-02` is a name of its own."""
    if not guest.name or notes == str(guest.vmid) or not NAME_LIKE.fullmatch(notes):
        return False
    own = "|".join(re.escape(word) for word in (str(guest.vmid), *own_words))
    # Only a dash or a dot can be part of a longer name.
    before = rf"(?<![a-z0-9.-])|(?<![a-z0-9])(?:{own})[.-]"
    after = rf"(?![a-z0-9.-])|[.-](?:{own})(?![a-z0-9])"
    return not re.search(rf"(?:{before}){re.escape(guest.name)}(?:{after})", notes, re.IGNORECASE)
