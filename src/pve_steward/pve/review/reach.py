"""Whom a request reaches: directly, as a source, or through a node, a pool, a volume or a job."""

import re
from dataclasses import dataclass, field
from typing import Any

from pve_steward.errors import invalid, shorten
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Step
from pve_steward.pve.client.paths import GUEST_PATH, GUESTS_FOLDER, STORAGE_PATH
from pve_steward.pve.guests.decisions.settings import hands_over_the_host
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.reads import Guest, Inventory
from pve_steward.pve.review.endpoint import Params, endpoint_of, path_values
from pve_steward.pve.storage.reads.holdings import Use
from pve_steward.wire.paths import node_of
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Reader

STORAGE_KEYS = (
    "storage",
    "targetstorage",
    "target-storage",
    "statestorage",
    "vmstatestorage",
    "import-working-storage",
)


@dataclass
class Reach:
    guests: set[int] = field(default_factory=set)
    """Named by the request. They must exist, and their config is watched."""
    others: set[int | None] = field(default_factory=set)
    """Reached indirectly, or owners of what it touches. They may be gone; None is an owner that cannot be told."""
    sources: set[int | None] = field(default_factory=set)
    """Copied from."""
    owners: dict[str, int | None] = field(default_factory=dict)
    """Whose each volume is that it attaches. One that another guest holds counts as that guest's."""
    attached: list[str] = field(default_factory=list)
    """Existing disks that it gives to a guest. For these three lists, `Holders` finds the guests."""
    changed: list[str] = field(default_factory=list)
    """Disks and backups that it edits or deletes by their ID."""
    copied: list[str] = field(default_factory=list)
    """Disks and backups that it copies from."""
    losses: list[Use] = field(default_factory=list)
    """Where a guest other than the one in the request holds a volume that it deletes."""
    nodes: set[str] = field(default_factory=set)
    storages: set[str] = field(default_factory=set)
    changes: dict[str, Any] = field(default_factory=dict)
    """What it does to the name, tags, pool or node of those it reaches."""
    created: Guest | None = None
    sweeps: bool = False
    """It reaches whatever guests are there, those that the token cannot see included."""
    opaque: bool = False
    """It could reach guests in a way that cannot be attributed."""


@dataclass
class Asked:
    """A request whose reach is to be found, and the whole cluster, with all that `allow` hides."""

    method: str
    path: str
    params: Params
    """Without those that are None."""
    scoped: ScopedInventory
    seen: Observation
    """For further reads. Each is made once for a plan, and again before each step."""
    api: Reader

    @property
    def inventory(self) -> Inventory:
        return self.scoped.whole

    @property
    def in_path(self) -> dict[str, str]:
        """By the names of the placeholders."""
        return path_values(self.method, self.path)


async def only_what_it_names(reach: Reach, asked: Asked) -> None:
    """The guest, node and storages in its path and parameters, if it has any."""


def guest_ids(text: object) -> set[int]:
    """IDs from `100,101`, `vm:100` or the replication job `100-0`."""
    ids = set()
    for word in split_list(text):
        found = re.fullmatch(r"(?:vm:|ct:)?([0-9]{1,9})(?:-[0-9]+)?", word)
        if not found:
            raise invalid(f"'{shorten(word, 40)}' is not a guest ID.", "Give the number.")
        ids.add(int(found[1]))
    return ids


async def reach_of(step: Step, scoped: ScopedInventory, seen: Observation, api: Reader) -> Reach:
    params = {name: value for name, value in step.params.items() if value is not None}
    reach = _named_in(step.path, params)
    if add_reach := endpoint_of(step).reach:
        await add_reach(reach, Asked(step.method, step.path, params, scoped, seen, api))
    else:
        reach.opaque = True
    return reach


def _named_in(path: str, params: Params) -> Reach:
    reach = Reach(opaque=any(hands_over_the_host(key, value) for key, value in params.items()))
    if node := node_of(path):
        reach.nodes.add(node)
    if found := GUEST_PATH.match(path):
        reach.guests.add(int(found["vmid"]))
    elif GUESTS_FOLDER.match(path):
        reach.opaque = True  # Proxmox might take what stands there for an ID.
    if found := STORAGE_PATH.match(path):
        reach.storages.add(found["storage"])
    # A mapping reads `source:target`, and `1` keeps each disk on the storage of the same name.
    mapped = (word.rpartition(":")[2] for key in STORAGE_KEYS for word in split_list(params.get(key)))
    reach.storages.update(name for name in mapped if name != "1")
    for key in params.keys() & {"fleecing", "cicustom"}:
        reach.storages.update(re.findall(r"storage=([^,]+)" if key == "fleecing" else r"=([^,:]+):", str(params[key])))
    return reach


def moves_to(reach: Reach, node: object) -> None:
    if node is not None:
        reach.nodes.add(str(node))
        reach.changes["node"] = str(node)
