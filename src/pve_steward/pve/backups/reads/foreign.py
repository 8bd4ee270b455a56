"""Which backups bear a guest's ID but seem to be another guest's. Nothing in a backup names its cluster."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.backups.decisions.notes import fixed_words, misfits
from pve_steward.pve.inventory.reads import Guest, Inventory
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
    """For a backup server, which other clusters may share."""
    by_notes: defaultdict[str, dict[int, Guest]] = defaultdict(dict)
    for backup in backups:
        if guest := inventory.by_id.get(backup.vmid or 0):
            by_notes[backup.notes][guest.vmid] = guest

    def misfits_with(own_words: list[str]) -> set[tuple[str, int | None]]:
        return {
            (notes, guest.vmid)
            for notes, guests in by_notes.items()
            for guest in misfits(notes, list(guests.values()), own_words)
        }

    nodes = [node.node for node in inventory.nodes]
    if misfits_with(nodes):
        foreign = misfits_with([*nodes, *await _read_own_words(api)])
        for backup in backups:
            backup.foreign = backup.foreign or (backup.notes, backup.vmid) in foreign


async def _read_own_words(api: Reader) -> list[str]:
    """The cluster's name and its jobs' fixed texts. Without the right to read them, the doubt stays."""
    with contextlib.suppress(StewardError):
        jobs, members = await asyncio.gather(api.rows("/cluster/backup", _Job), api.rows("/cluster/status", _Member))
        names = [member.name for member in members if member.name]
        return [*names, *(word for job in jobs for word in fixed_words(job.notes_template))]
    return []
