"""Guards a guest's last backup on a storage, whichever tool would delete it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from pve_steward.errors import StewardError, some
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import DeletedBackup, Plan, Step
from pve_steward.pve.backups.reads.backups import UNFINISHED_SIZE
from pve_steward.pve.client.paths import STORAGE_PATH
from pve_steward.pve.inventory.ids import FIRST_ID, is_backup, owner_of, volume_name
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.numbers import Whole
from pve_steward.wire.paths import node_of
from pve_steward.wire.reader import Json, recover_utf8


class Deletion(NamedTuple):
    listing: str
    storage: str
    name: str

    @property
    def vmid(self) -> int | None:
        return owner_of(self.name)

    @property
    def group(self) -> str:
        return f"{self.listing} {self.vmid}"


class _Verification(Struct, gc=False):
    state: str | None = None


class _ListedBackup(Struct, gc=False):
    volid: str
    size: Whole | None = None
    subtype: str = "unknown"
    protected: bool = False
    verification: _Verification | None = None

    def is_usable_for(self, guest: Guest | None) -> bool:
        """It did not fail verification, and is not of an earlier guest of the other type."""
        if self.verification and self.verification.state == "failed":
            return False
        return guest is None or self.subtype in (guest.kind, "unknown")


def deletion_in(step: Step) -> Deletion | None:
    found = STORAGE_PATH.fullmatch(step.path) if step.method == "DELETE" else None
    if not found or not found["volume"] or not is_backup(found["volume"]):
        return None
    return Deletion(step.path[: found.start("volume") - 1], found["storage"], volume_name(found["volume"]))


def deleted_backup(step: Step) -> DeletedBackup | None:
    deletion = deletion_in(step)
    if deletion is None or deletion.vmid is None:
        return None
    day = re.search(r"([0-9]{4})[_-]([0-9]{2})[_-]([0-9]{2})[-T][0-9]{2}[_:]", deletion.name)
    return DeletedBackup(deletion.storage, deletion.vmid, "-".join(day.groups()) if day else None)


async def find_survivors(plan: Plan, inventory: Inventory, seen: Observation) -> tuple[dict[str, list[str]], list[str]]:
    """The backups that each guest keeps where the plan deletes some of them, and warnings for those left with none."""
    deletions = [deletion for step in plan.steps if (deletion := deletion_in(step))]
    shared = {storage.storage for storage in inventory.storages if storage.shared}

    def place(deletion: Deletion) -> str:
        """A shared storage is the same one through every node."""
        return deletion.storage if deletion.storage in shared else f"{deletion.storage} on {node_of(deletion.listing)}"

    doomed = {(place(deletion), deletion.name) for deletion in deletions}
    kept: defaultdict[tuple[str, int | None], list[str]] = defaultdict(list)
    losing: set[tuple[str, int | None]] = set()
    losing_usable: set[tuple[str, int | None]] = set()
    keeping_usable: set[tuple[str, int | None]] = set()
    for where, listing in {place(deletion): deletion.listing for deletion in deletions}.items():
        for name, row in (await _read_backups(seen, listing, {"content": "backup"})).items():
            if row.size == UNFINISHED_SIZE:
                continue
            group, goes = (where, owner_of(name)), (where, name) in doomed
            if goes:
                losing.add(group)
            else:
                kept[group].append(name)
            if row.is_usable_for(inventory.by_id.get(owner_of(name) or 0)):
                (losing_usable if goes else keeping_usable).add(group)
    owned = [deletion for deletion in deletions if deletion.vmid is not None]
    left_with: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for deletion in owned:
        group, guest = (place(deletion), deletion.vmid), inventory.by_id.get(deletion.vmid or 0)
        label = guest.label if guest else str(deletion.vmid)
        if group in losing and not kept[group]:
            left_with[f"no backup on {place(deletion)}"][label] = None
        elif group in losing_usable and group not in keeping_usable:
            left_with[f"only corrupt backups, or another guest's, on {place(deletion)}"][label] = None
    warnings = [f"Leaves {', '.join(labels)} with {what}." for what, labels in left_with.items()]
    if warnings and not plan.include_last:
        raise StewardError("last_backup", f"Refused: {' '.join(warnings)}", "Pass include_last=true if that is meant.")
    return {deletion.group: kept[place(deletion), deletion.vmid] for deletion in owned}, warnings


async def what_changed(deletion: Deletion, survivors: Sequence[str], seen: Observation) -> str | None:
    """Why this backup must not be deleted after all."""
    # A renamed file can hold a number that Proxmox does not take as an ID.
    vmid = deletion.vmid if (deletion.vmid or 0) >= FIRST_ID else None
    listed = await _read_backups(seen, deletion.listing, {"content": "backup", "vmid": vmid})
    if deletion.name not in listed:
        return "the backup is not there, or the token cannot see it"
    if listed[deletion.name].protected:
        return "the backup is protected"
    if lost := [name for name in survivors if name not in listed]:
        return f"{some(lost, 2)}, which was to stay, is gone"
    return None


async def _read_backups(seen: Observation, listing: str, params: Json) -> dict[str, _ListedBackup]:
    """By name."""
    rows = await seen.read(listing, list[_ListedBackup], params)
    if rows is None:
        raise not_proxmox("a backup listing without volumes")
    return {volume_name(recover_utf8(row.volid)): row for row in rows}
