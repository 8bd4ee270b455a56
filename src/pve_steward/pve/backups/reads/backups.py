"""Which backups exist: one listing for each distinct storage, and what could not be seen."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from pve_steward.errors import StewardError, invalid, some
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.backups.reads.foreign import mark_by_notes, mark_by_type
from pve_steward.pve.client.failures import grant_lines, grant_of
from pve_steward.pve.inventory.decisions.selectors import Selector, select
from pve_steward.pve.inventory.reads import Inventory, Storage, Vm
from pve_steward.pve.inventory.view import SURVEY_SECONDS, Cluster
from pve_steward.pve.storage.reads.storages import storages_holding, through_any_node, unreadable
from pve_steward.wire.numbers import Timestamp, Whole, known_time
from pve_steward.wire.reader import recover_utf8

STANDARD_NAME = re.compile(
    r"[^:]+:backup/(?:(?:vm|ct)/\d+/[^/]+"
    r"|vzdump-(?:lxc|openvz|qemu)-[1-9]\d{2,8}-\d{4}(?:_\d\d){2}-\d\d(?:_\d\d){2}\.(?:tgz|(?:tar|vma)(?:\.\w+)?))"
)
CLOCK_SKEW_SECONDS = 3600
PREVIEW_REFUSED = "error pruning backups"
UNFINISHED_SIZE = 1
"""What Proxmox lists for a backup server's snapshot that is still being written, or was cut off."""


class Backup(Struct, gc=False):
    storage: Storage
    volid: str
    ctime: int
    """0 if unknown."""
    vmid: int | None = None
    kind: str | None = None
    """`qemu`, `lxc` or the old `openvz`, where its name tells."""
    size: int | None = None
    protected: bool = False
    notes: str = ""
    verification: str | None = None
    foreign: bool = False
    """It bears a guest's ID, but is or may be another guest's: an earlier one's, or another cluster's."""
    unfinished: bool = False

    @property
    def renamed(self) -> bool:
        """Then `ctime` is not when it was made, and Proxmox never prunes it."""
        return STANDARD_NAME.fullmatch(self.volid) is None

    @property
    def is_sound(self) -> bool:
        return self.verification != "failed"

    @property
    def is_dated(self) -> bool:
        """Its time can be believed."""
        return 0 < self.ctime <= time.time() + CLOCK_SKEW_SECONDS and not self.renamed


@dataclass
class Backups:
    found: list[Backup]
    """Newest first, within the scope."""
    unfinished: list[Backup]
    """Listed like backups, but they cannot be restored, so they count for nothing."""
    storages: list[Storage]
    """Those that were listed."""
    unseen: list[Storage]
    """Those that failed, hung or lie on a dead node. Each has its warning."""
    hides_storages: bool
    """The token or the scope may hide further storages that hold backups."""
    rights: Rights

    @property
    def complete(self) -> bool:
        """Only then does "none found" mean "none"."""
        return not self.unseen and not self.hides_storages

    @property
    def with_unfinished(self) -> list[Backup]:
        return _newest_first([*self.found, *self.unfinished]) if self.unfinished else self.found

    @cached_property
    def by_guest(self) -> dict[int, list[Backup]]:
        """Newest first, without foreign ones."""
        own: defaultdict[int, list[Backup]] = defaultdict(list)
        for backup in self.found:
            if backup.vmid is not None and not backup.foreign:
                own[backup.vmid].append(backup)
        return dict(own)

    def newest(self, vmid: int) -> Backup | None:
        """The one to restore: not failed in verification, and of a known date."""
        return next((each for each in self.by_guest.get(vmid, ()) if each.is_sound and each.is_dated), None)


class _Verification(Struct, gc=False):
    state: str | None = None


class _Row(Struct, gc=False):
    """Of a content listing, or of a prune preview, which has `type` and `mark` but no size."""

    volid: str
    ctime: Timestamp | None = None
    vmid: Whole | None = None
    subtype: str | None = None
    type: str | None = None
    size: Whole | None = None
    protected: bool = False
    mark: str = ""
    notes: str = ""
    verification: _Verification | None = None


def is_backup_server(storage: Storage) -> bool:
    return storage.plugintype == "pbs"


def unfinished(volid: str) -> StewardError:
    message = f"{volid} is unfinished, so it cannot be restored: it is still running, or was cut off."
    return invalid(message, "Choose a whole backup; list_backups shows them.")


def total_size(backups: Iterable[Backup]) -> int | None:
    """None unless every size is known."""
    sizes = [backup.size for backup in backups]
    return None if None in sizes else sum(size or 0 for size in sizes)


def size_claimed(backups: Sequence[Backup]) -> int | None:
    """What deleting them frees. A backup server deduplicates, so there it cannot be known."""
    return None if any(is_backup_server(backup.storage) for backup in backups) else total_size(backups)


async def read_backups(
    cluster: Cluster,
    *,
    guests: Sequence[str] | None = None,
    storage: str | None = None,
    node: str | None = None,
    seconds: float = SURVEY_SECONDS,
    dates_suffice: bool = False,
) -> Backups:
    """`guests` are selectors, whose IDs and ranges also find the backups of guests that are gone."""
    scoped, rights = await asyncio.gather(cluster.scoped(), cluster.rights())
    wanted = None if guests is None else _wanted(scoped.visible, guests)
    storages = storages_holding(scoped.visible, "backup", storage, node)
    only_id = wanted.only_id if wanted else None

    async def read_marked(via: Storage, vmid: int | None) -> list[Backup]:
        backups = [_backup(via, row) for row in await _read_rows(cluster, via, rights, vmid)]
        mark_by_type(backups, scoped.whole)
        if is_backup_server(via):
            await mark_by_notes(cluster.api, backups, scoped.whole)
        return backups

    async def read(via: Storage) -> list[Backup]:
        backups = await read_marked(via, only_id)
        if only_id and is_backup_server(via) and any(backup.foreign for backup in backups):
            backups = await read_marked(via, None)  # Only the other guests' notes tell a name from a fixed text.
        return [each for each in backups if scoped.allows_id(each.vmid) and (not wanted or wanted.has(each.vmid))]

    listed = await cluster.survey(
        "the backups", storages, lambda each: through_any_node(scoped.visible, each, read), seconds
    )
    seen = [each for each, _ in listed]
    previewed = sorted({each.storage for each in seen if not _lists_all(rights, each, only_id)})
    if previewed and not dates_suffice:
        cure = grant_lines(cluster.api.principal, "/storage", "Datastore.Allocate")
        cluster.warnings.add(
            f"On {some(previewed, 5)}, Proxmox hides sizes, notes and verification of backups that this token may not "
            f"manage. Showing them takes write rights: {cure}"
        )
        if any(is_backup_server(each) for each in seen if each.storage in previewed):
            cluster.warnings.add("Without sizes, an unfinished snapshot on a backup server looks like a backup.")
    blind = not storage and not rights.has_everywhere("/storage", "Datastore.Audit")
    if blind:
        cure = grant_lines(cluster.api.principal, "/storage", "Datastore.Audit")
        cluster.warnings.add(f"This token may not see every storage, so there may be more backups. To see all: {cure}")
    scope_hides_some = not storage and len(storages_holding(scoped.whole, "backup", None, node)) > len(storages)
    rows = _newest_first(backup for _, backups in listed for backup in backups)
    found = [row for row in rows if not row.unfinished]
    stubs = [row for row in rows if row.unfinished]
    return Backups(
        found, stubs, seen, [each for each in storages if each not in seen], blind or scope_hides_some, rights
    )


async def read_backups_on(cluster: Cluster, storage: Storage, guests: Sequence[str] | None = None) -> Backups:
    """For a change, which cannot go on without the listing."""
    backups = await read_backups(cluster, guests=guests, storage=storage.storage, node=storage.node)
    if backups.unseen:
        raise unreadable(cluster, storage)
    return backups


def _newest_first(backups: Iterable[Backup]) -> list[Backup]:
    return sorted(backups, key=lambda each: (-each.ctime, each.volid))


@dataclass
class _Wanted:
    present: set[int]
    inventory: Inventory
    selector: Selector

    def has(self, vmid: int | None) -> bool:
        if vmid is None or vmid in self.inventory.by_id:
            return vmid in self.present
        return self.selector.matches(Vm(vmid=vmid)) is True

    @property
    def only_id(self) -> int | None:
        """Lets Proxmox filter, which spares it most of a large listing."""
        match self.selector.terms:
            case [term] if re.fullmatch(r"[1-9][0-9]{2,8}", term):
                return int(term)
            case [term] if term in self.inventory.by_name:
                return min(self.present)
        return None


def _wanted(inventory: Inventory, selectors: Sequence[str]) -> _Wanted:
    present = {guest.vmid for guest in select(inventory, selectors, former_ids=True)}
    return _Wanted(present, inventory, Selector(selectors, inventory.pools))


def _lists_all(rights: Rights, storage: Storage, vmid: int | None) -> bool:
    path = f"/storage/{storage.storage}"
    on_guests = rights.has(f"/vms/{vmid}", "VM.Backup") if vmid else rights.has_everywhere("/vms", "VM.Backup")
    return (on_guests and rights.has(path, "Datastore.AllocateSpace")) or rights.has(path, "Datastore.Allocate")


async def _read_rows(cluster: Cluster, storage: Storage, rights: Rights, vmid: int | None) -> list[_Row]:
    """A listing silently leaves out the backups that the token may not manage. The prune preview shows them all."""
    only = {"vmid": vmid} if vmid else {}
    reads = []
    if not _lists_all(rights, storage, vmid):
        reads.append(_read_preview(cluster, storage, only))
    if not reads or rights.has(f"/storage/{storage.storage}", "Datastore.AllocateSpace"):
        reads.append(cluster.api.rows(storage.path("content"), _Row, {"content": "backup", **only}))
    return list({row.volid: row for rows in await asyncio.gather(*reads) for row in rows}.values())


async def _read_preview(cluster: Cluster, storage: Storage, only: dict[str, int]) -> list[_Row]:
    try:
        return await cluster.api.rows(storage.path("prunebackups"), _Row, {"prune-backups": "keep-all=1", **only})
    except StewardError as error:
        if not is_backup_server(storage) or PREVIEW_REFUSED not in error.message:
            raise
        message = (
            "A read-only token sees backups only in the prune preview, and that failed: "
            "the backup server gives it only to a storage user who may prune."
        )
        cure = grant_of("Datastore.Allocate", f"/storage/{storage.storage}", cluster.api.principal)
        raise StewardError("permission_denied", message, f"Listing them takes a write right: {cure}") from None


def _backup(storage: Storage, row: _Row) -> Backup:
    kind = row.subtype or row.type
    return Backup(
        storage,
        row.volid if row.volid.isascii() else recover_utf8(row.volid),
        known_time(row.ctime) or 0,
        row.vmid,
        None if kind == "unknown" else kind,
        None if row.size == UNFINISHED_SIZE else row.size,
        row.protected or row.mark == "protected",
        row.notes,
        row.verification.state if row.verification else None,
        unfinished=row.size == UNFINISHED_SIZE,
    )
