"""Where a guest fits: on which node, storage and bridge. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pve_steward.errors import StewardError, not_found, some
from pve_steward.pve.inventory.reads import Inventory, Node, Storage
from pve_steward.pve.storage.abilities import BY_TYPE, QCOW2, TAKES_SNAPSHOTS
from pve_steward.units import size_text

DISK_CONTENT = {"qemu": "images", "lxc": "rootdir"}
ONLY_LISTS_LUNS = ("iscsi", "iscsidirect")
Bridges = Mapping[str, Sequence[str]]
"""By node, the one with the default route first. A node whose bridges could not be seen has none."""


class Capacity:
    """Free memory and space, less what a plan has already given away. None where the token sees no figure."""

    def __init__(self, inventory: Inventory, zfs_caches: Mapping[str, float] | None = None) -> None:
        """ZFS's cache, by node, counts as free, because ZFS gives it back."""
        self._zfs_caches = zfs_caches or {}
        self._storages = {(each.node, each.storage): each for each in inventory.storages}
        self._given: Counter[tuple[str, str]] = Counter()

    def storage(self, node: str, name: str) -> Storage | None:
        return self._storages.get((node, name))

    def memory(self, node: Node) -> float | None:
        if node.maxmem is None or node.mem is None:
            return None
        return node.maxmem - node.mem + self._zfs_caches.get(node.node, 0) - self._given[node.node, ""]

    def space(self, storage: Storage) -> float | None:
        return free_space(storage, self._given[storage.node, storage.storage])

    def give(self, node: str, memory: int, space: Mapping[str, int]) -> None:
        self._given.update({(node, name): size for name, size in {"": memory, **space}.items()})


@dataclass(frozen=True)
class Needs:
    """What a new guest takes, and the places that its owner chose."""

    kind: str
    memory: int
    disk: int
    node: str | None = None
    storage: str | None = None
    bridge: str | None = None


@dataclass(frozen=True)
class Place:
    node: Node
    storage: Storage
    bridge: str


def free_space(storage: Storage, given: int = 0) -> float | None:
    return storage.maxdisk - storage.disk - given if storage.maxdisk and storage.disk is not None else None


def no_room(what: str, needed: float, free: float | None) -> StewardError | None:
    if free is None or needed <= free:
        return None
    message = f"no room: {size_text(needed)} needed, and {what} has {size_text(max(free, 0))} free"
    return StewardError("no_room", message, "Free some, or choose another place.")


def place_new_guest(
    inventory: Inventory, nodes: Sequence[Node], bridges: Bridges, needs: Needs, zfs_caches: Mapping[str, float]
) -> Place:
    """On the node with the most free memory among those that have all it needs. A chosen node may be overcommitted."""
    capacity, refusals = Capacity(inventory, zfs_caches), {}
    for node in sorted(nodes, key=lambda node: -(capacity.memory(node) or 0)):
        try:
            if not needs.node and (full := no_room("its memory", needs.memory, capacity.memory(node))):
                raise StewardError(full.code, full.message, "Ask for less, or name a `node` to overcommit it.")
            storage = pick_storage(inventory, node.node, needs.kind, needs.disk, needs.storage)
            return Place(node, storage, pick_bridge(node.node, bridges, needs.bridge))
        except StewardError as error:
            refusals[node.node] = error
    raise nowhere(refusals)


def nowhere(refusals: Mapping[str, StewardError]) -> StewardError:
    """One error from the reason of each node."""
    if not refusals:
        return StewardError("no_room", "no node is online to take it", "describe_cluster shows the nodes.")
    first = next(iter(refusals.values()))
    alike: dict[str, list[str]] = {}
    for node, error in refusals.items():
        alike.setdefault(error.message.rstrip("."), []).append(node)
    reasons = [f"{some(nodes, 4)}: {message}" for message, nodes in alike.items()]
    return StewardError(first.code, "; ".join(reasons[:4]), first.next, first.retry)


def pick_storage(inventory: Inventory, node: str, kind: str, size: int, name: str | None = None) -> Storage:
    """The roomiest, preferring one that takes snapshots. A chosen one may be overcommitted unless it is thick."""
    content = DISK_CONTENT[kind]
    holding = [each for each in inventory.storages if each.node == node and each.is_available and each.holds(content)]
    usable = [each for each in holding if makes_disks(each)]
    others = f"Use one of {some(each.storage for each in usable)}." if usable else "Check Datastore.Audit."
    if name:
        storage = inventory.storage(name, node)
        if not storage.holds(content):
            raise StewardError("invalid_argument", f"{storage.storage} does not hold {content} volumes.", others)
        if not storage.is_available:
            raise StewardError("storage_unavailable", f"{storage.label} is not available.", others, "later")
        check_makes_disks(storage, others)
        if storage.plugintype == "lvm" and (full := no_room(storage.label, size, free_space(storage))):
            raise full
        return storage
    roomy = [each for each in usable if not no_room(each.label, size, free_space(each))]
    if not roomy:
        next = "Ask for less, or name a thin `storage` to overcommit it." if usable else others
        raise StewardError("no_room", f"No storage for {content} volumes has {size_text(size)} free.", next)
    return max(roomy, key=lambda each: (_snapshot_rank(each, kind), free_space(each) or 0))


def _snapshot_rank(storage: Storage, kind: str) -> int:
    """Snapshots by the storage itself are best, and a VM can also keep them in a qcow2 file."""
    if storage.plugintype in TAKES_SNAPSHOTS:
        return 2
    return int(kind == "qemu" and storage.plugintype in BY_TYPE and QCOW2 in BY_TYPE[storage.plugintype].formats)


def makes_disks(storage: Storage) -> bool:
    """Other plugins that can only hand out what exists report a size of 0 too."""
    return storage.plugintype not in ONLY_LISTS_LUNS and storage.maxdisk != 0


def check_makes_disks(storage: Storage, next: str = "Choose another `storage`.") -> None:
    if storage.plugintype in ONLY_LISTS_LUNS:
        message = f"{storage.storage} is an iSCSI target, on which Proxmox cannot make a disk."
        raise StewardError("unsupported", message, next, "no")


def overcommit_warnings(storage: Storage, size: int) -> list[str]:
    full = no_room(storage.label, size, free_space(storage))
    return [f"Overcommitted, with {full.message}. Its guests stall when it fills."] if full else []


def pick_bridge(node: str, bridges: Bridges, name: str | None = None) -> str:
    known = bridges.get(node, ())
    if name is None:
        if not known:
            raise StewardError("not_found", "No bridge is visible.", "Give `bridge`; the token needs SDN.Use on it.")
        return known[0]
    name = name.strip()
    found = next((each for each in (name, *known) if each in known and each.lower() == name.lower()), None)
    if known and not found:
        raise not_found(f"bridge on {node} named", name, known, f"Use one of {some(known)}.")
    return found or name
