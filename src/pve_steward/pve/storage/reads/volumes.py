"""Disks, ISOs, templates and imports on storage, and which guests refer to them."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from pve_steward.errors import some
from pve_steward.pve.access.reads import Rights, no_guest_is_hidden
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.client.failures import grant_lines
from pve_steward.pve.inventory.ids import FIRST_ID, id_is_free, is_image, volume_name
from pve_steward.pve.inventory.reads import Guest, Inventory, Storage
from pve_steward.pve.inventory.view import SURVEY_SECONDS, Cluster
from pve_steward.pve.storage.reads.holdings import (
    GuestConfigs,
    Holdings,
    Use,
    read_all_configs_once,
    read_definitions,
    read_settings,
    short_name,
)
from pve_steward.pve.storage.reads.sizes import ListedVolume, Size
from pve_steward.pve.storage.reads.storages import storages_holding, through_any_node
from pve_steward.wire.reader import recover_utf8

DISKS = ("images", "rootdir")
FILES = ("iso", "vztmpl", "import", "snippets")
MAX_CONFIGS = 300

State = Literal["in_use", "unused", "unreferenced", "orphaned"]
Place = tuple[str, str, str]


class Volume(Struct, gc=False):
    storage: Storage
    volid: str
    content: str
    size: int | None = None
    vmid: int | None = None
    size_is_approximate: bool = False

    @property
    def best_size(self) -> Size:
        return Size(self.size, self.size_is_approximate)

    @property
    def is_disk(self) -> bool:
        return self.content in DISKS


class Volumes(NamedTuple):
    found: list[Volume]
    """Biggest first, within the scope."""
    unseen: list[Storage]
    rights: Rights


@dataclass
class Uses:
    """What the guests' configs refer to. These guests may lie outside the caller's scope."""

    inventory: Inventory
    sees_all_guests: bool
    holdings: Holdings
    unread_nodes: set[str] = field(default_factory=set)

    def holders(self, volume: Volume) -> list[Use]:
        return self.holdings.holders(volume.volid, volume.storage.node)

    def is_complete_for(self, storage: Storage) -> bool:
        """Every guest that could use this storage was read."""
        if self.unread_nodes and self.holdings.is_seen_from_other_nodes(storage.storage):
            return False
        return self.sees_all_guests and storage.node not in self.unread_nodes

    def state_of(self, volume: Volume) -> State | None:
        """None where the view is partial. A disk that is `unreferenced` may be a snapshot's, or a replica."""
        if uses := self.holders(volume):
            return "unused" if all(use.is_detached for use in uses) else "in_use"
        if not self.is_complete_for(volume.storage):
            return None
        if not volume.is_disk:
            return "unused"
        if volume.vmid in self.inventory.by_id:
            return "in_use" if "-state-" in volume.volid else "unreferenced"
        return "orphaned" if volume.vmid else "unreferenced"


def place_of(volid: str, node: str) -> Place:
    return storage_of(volid) or "", node, volume_name(volid) if is_image(volid) else short_name(volid)


def _volume(storage: Storage, row: ListedVolume) -> Volume:
    size, is_approximate = row.best_size
    return Volume(storage, recover_utf8(row.volid), row.content, size, row.vmid, is_approximate)


async def _list_content(cluster: Cluster, storage: Storage, content: Sequence[str]) -> list[Volume]:
    """One storage, in one request, whatever the scope."""
    kinds = [kind for kind in content if storage.holds(kind)]
    params = {"content": kinds[0]} if len(kinds) == 1 else None

    async def read(via: Storage) -> list[Volume]:
        rows = await cluster.api.rows(via.path("content"), ListedVolume, params)
        return [_volume(via, row) for row in rows if row.content in content]

    return await through_any_node(await cluster.inventory(), storage, read)


async def read_volumes(
    cluster: Cluster,
    content: Sequence[str],
    *,
    storage: str | None = None,
    node: str | None = None,
    seconds: float = SURVEY_SECONDS,
) -> Volumes:
    scoped, rights = await asyncio.gather(cluster.scoped(), cluster.rights())
    storages = [each for each in storages_holding(scoped.visible, None, storage, node) if any(map(each.holds, content))]
    listed = await cluster.survey("the volumes", storages, lambda each: _list_content(cluster, each, content), seconds)
    with_disks = {each.storage for each in storages if any(each.holds(kind) for kind in content if kind in DISKS)}
    hidden = sorted(name for name in with_disks if not rights.has(f"/storage/{name}", "Datastore.Allocate"))
    if hidden and not rights.has_everywhere("/vms", "VM.Config.Disk"):
        cure = grant_lines(cluster.api.principal, "/storage", "Datastore.Allocate")
        cluster.warnings.add(
            f"On {some(hidden, 5)}, Proxmox hides the disks that this token may not change. To see all: {cure}"
        )
    volumes = [each for _, found in listed for each in found if not each.is_disk or scoped.allows_id(each.vmid)]
    seen = [each for each, _ in listed]
    unseen = [each for each in storages if each not in seen]
    return Volumes(sorted(volumes, key=lambda volume: (-(volume.size or 0), volume.volid)), unseen, rights)


async def sees_all_guests(cluster: Cluster, rights: Rights, absent: Iterable[int]) -> bool:
    """A guest under NoAccess leaves no trace but its ACL, which may be hidden, so IDs that seem free are tested."""
    if not rights.has_everywhere("/vms", "VM.Audit"):
        return False
    asked = (
        cluster.warnings.attempt("which IDs are free", id_is_free(cluster.api, vmid))
        for vmid in absent
        if vmid >= FIRST_ID
    )
    return all(await asyncio.gather(*asked))


async def read_uses(
    cluster: Cluster,
    volumes: Sequence[Volume],
    rights: Rights,
    *,
    limit: int | None = MAX_CONFIGS,
    seconds: float = SURVEY_SECONDS,
) -> Uses:
    """Any guest may refer to any volume that its node reaches, so this takes a request for each such guest.

    Without a limit it also reads their snapshots and raw `lxc.` lines, as it must before anything is deleted.
    """
    whole = (await cluster.scoped()).whole
    owners = {volume.vmid for volume in volumes if volume.is_disk and volume.vmid}
    absent_are_gone, none_is_hidden, definitions = await asyncio.gather(
        sees_all_guests(cluster, rights, owners - whole.by_id.keys()),
        cluster.warnings.attempt("the ACLs", no_guest_is_hidden(cluster.api)),
        cluster.warnings.attempt("where the storages keep their data", read_definitions(cluster.api)),
    )
    uses = Uses(whole, absent_are_gone and bool(none_is_hidden), Holdings(whole, definitions or ()))
    nodes = {volume.storage.node for volume in volumes}
    if any(map(uses.holdings.is_seen_from_other_nodes, {volume.storage.storage for volume in volumes})):
        nodes = {node.node for node in whole.nodes}
    guests = [guest for guest in whole.guests if guest.node in nodes]
    uses.unread_nodes = {guest.node for guest in guests}
    if volumes and not uses.sees_all_guests:
        cluster.warnings.add(
            "This token may not see every guest, so it cannot be told that none of them uses a volume."
        )
    if limit is not None and len(guests) > limit:
        cluster.warnings.add(
            f"Not checked which volumes are in use: list_volumes(unused=true) reads {len(guests)} configs."
        )
        return uses

    async def read_guest(guest: Guest) -> GuestConfigs:
        if limit is None:
            return await read_all_configs_once(cluster.api, guest, whole)
        return await read_settings(cluster.api, guest)

    async def read(node: str) -> None:
        for configs in await asyncio.gather(*(read_guest(guest) for guest in guests if guest.node == node)):
            uses.holdings.add(configs)
        uses.unread_nodes.remove(node)

    asked = [node for node in whole.nodes if node.node in uses.unread_nodes]
    await cluster.survey("the guests' configs", asked, lambda node: read(node.node), seconds)
    return uses


class Total(Struct, omit_defaults=True):
    """The head of a list of volumes or backups."""

    size_gib: float | None = None
