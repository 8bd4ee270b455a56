"""Which backups bear a guest's ID but seem to be another guest's. Nothing in a backup names its cluster."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.backups.decisions.notes import fixed_words, names_another
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.wire.reader import Reader


class Marked(Protocol):
    vmid: int | None
    kind: str | None
    notes: str
    foreign: bool


class _Job(Struct, rename="kebab"):
    notes_template: str = ""


class _Member(Struct):
    name: str = ""


def mark_by_type(backups: Sequence[Marked], inventory: Inventory) -> None:
    for backup in backups:
        guest = inventory.by_id.get(backup.vmid or 0)
        backup.foreign = guest is not None and backup.kind not in (None, guest.kind)


async def mark_by_notes(api: Reader, backups: Sequence[Marked], inventory: Inventory) -> None:
    """For a backup server, which other clusters may share. Notes that several IDs have are a fixed text."""
    with_notes: defaultdict[str, list[Marked]] = defaultdict(list)
    for backup in backups:
        with_notes[backup.notes].append(backup)

    def seems_foreign(alike: list[Marked], own_words: list[str]) -> bool:
        guest = inventory.by_id.get(alike[0].vmid or 0)
        has_one_id = len({backup.vmid for backup in alike}) == 1
        return guest is not None and has_one_id and names_another(alike[0].notes, guest, own_words)

    nodes = [node.node for node in inventory.nodes]
    suspects = [alike for alike in with_notes.values() if seems_foreign(alike, nodes)]
    own_words = [*nodes, *await _read_own_words(api)] if suspects else nodes
    for alike in suspects:
        if seems_foreign(alike, own_words):
            for backup in alike:
                backup.foreign = True


async def _read_own_words(api: Reader) -> list[str]:
    """The cluster's name and its jobs' fixed texts. Without the right to read them, the doubt stays."""
    with contextlib.suppress(StewardError):
        jobs, members = await asyncio.gather(api.rows("/cluster/backup", _Job), api.rows("/cluster/status", _Member))
        names = [member.name for member in members if member.name]
        return [*names, *(word for job in jobs for word in fixed_words(job.notes_template))]
    return []
