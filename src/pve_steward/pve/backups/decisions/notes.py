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
    text, name = notes.lower(), (guest.name or "").lower()
    if not name or text in (name, str(guest.vmid)) or not NAME_LIKE.fullmatch(text):
        return False
    own = [str(guest.vmid), *(word.lower() for word in own_words)]
    # What stands before the name is judged like what follows it, but read backwards.
    own_backwards = [word[::-1] for word in own]
    places = (place for place in range(len(text)) if text.startswith(name, place))
    return not any(
        _ends_the_name(text[place + len(name) :], own) and _ends_the_name(text[:place][::-1], own_backwards)
        for place in places
    )


def _ends_the_name(rest: str, own_words: Iterable[str]) -> bool:
    """A dash or a dot goes on with a longer name, unless one of our own words follows it."""
    joint, beyond = rest[:1], rest[1:]
    if joint not in ("-", "."):
        return not joint.isalnum()
    return any(beyond.startswith(word) and not beyond[len(word) :][:1].isalnum() for word in own_words)
