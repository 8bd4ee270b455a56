"""Which guests, nodes, storages and pools exist, from one request."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from msgspec import Struct

from pve_steward.config.settings import GuestType
from pve_steward.errors import StewardError, not_found, shorten, some
from pve_steward.pve.client.membership import read_quorate
from pve_steward.wire.numbers import Amount, Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Reader

HOSTS_VIEW = "is the host's view, as no balloon driver reports from inside. It does not tell what a guest needs."
LIST_GUESTS = "list_guests shows those that this token and scope may see."

OUT_OF_SIGHT = "out of sight"
"""In place of `offline`, where the node that says so has no quorum, and may itself be the one at fault."""


class Resource(Struct, tag_field="type", gc=False, kw_only=True):
    """A row of /cluster/resources. Its figures may be ten seconds old, and are None if the node has sent none."""

    node: str = ""
    status: str = "unknown"
    disk: Amount | None = None
    maxdisk: Amount | None = None


class Machine(Resource, kw_only=True):
    cpu: Amount | None = None
    maxcpu: Amount | None = None
    mem: Amount | None = None
    maxmem: Amount | None = None
    uptime: Amount | None = None
    hastate: str | None = None


class Guest(Machine, kw_only=True):
    vmid: Whole
    name: str | None = None
    template: int | str | None = None
    pool: str | None = None
    tags: str | None = None
    lock: str | None = None
    memhost: Amount | None = None
    netin: Amount | None = None
    netout: Amount | None = None
    diskread: Amount | None = None
    diskwrite: Amount | None = None

    @property
    def kind(self) -> str:
        """Its name in API paths."""
        return "qemu" if isinstance(self, Vm) else "lxc"

    @property
    def guest_type(self) -> GuestType:
        return "vm" if isinstance(self, Vm) else "container"

    @property
    def is_template(self) -> bool:
        return self.template in (1, "1")

    @property
    def default_name(self) -> str:
        """What Proxmox lists for a guest whose config has no name."""
        return f"VM {self.vmid}" if isinstance(self, Vm) else f"CT{self.vmid}"

    @property
    def mem_is_hosts(self) -> bool:
        """A VM without a balloon driver is listed with all that its process holds on the host."""
        if not isinstance(self, Vm) or not self.mem:
            return False
        return self.mem == self.memhost or self.mem > (self.maxmem or self.mem)

    @property
    def is_ha(self) -> bool:
        return self.hastate not in (None, "", "ignored")

    @property
    def tag_list(self) -> list[str]:
        return split_list(self.tags)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.vmid})" if self.name else str(self.vmid)

    def path(self, *segments: object) -> str:
        return api_path("nodes", self.node, self.kind, self.vmid, *segments)


class Vm(Guest, tag="qemu"):
    pass


class Container(Guest, tag="lxc"):
    pass


class Node(Machine, tag="node"):
    @property
    def is_down(self) -> bool:
        """`unknown` is a live node whose statistics are stuck, so it is still worth asking."""
        return self.status in ("offline", OUT_OF_SIGHT)

    def path(self, *segments: object) -> str:
        return api_path("nodes", self.node, *segments)


class Storage(Resource, tag="storage", kw_only=True):
    """One storage as one node sees it."""

    storage: str
    plugintype: str = ""
    content: str = ""
    shared: bool = False

    @property
    def label(self) -> str:
        return self.storage if self.shared else f"{self.storage} on {self.node}"

    @property
    def is_available(self) -> bool:
        return self.status == "available"

    def holds(self, content: str) -> bool:
        return content in self.content.split(",")

    def path(self, *segments: object, tail: str = "") -> str:
        return api_path("nodes", self.node, "storage", self.storage, *segments, tail=tail)


class _Pool(Struct, tag_field="type", tag="pool"):
    pool: str


class _Sdn(Struct, tag_field="type", tag="sdn"):
    pass


class _Network(Struct, tag_field="type", tag="network"):
    pass


@dataclass
class Inventory:
    guests: list[Guest]
    nodes: list[Node]
    storages: list[Storage]
    pools: list[str]
    missing_terms: dict[str, StewardError] | None = None
    """Where given, a selector's terms that name nothing here are noted in it, since another cluster may have them."""
    configs_read: dict[int, Any] = field(default_factory=dict, compare=False, repr=False)
    """By guest. A tool and the gate both ask who holds a volume, and share what they read for it."""
    lagging: Set[int] = frozenset()
    """Guests that we have just changed, and whose rows may not show it yet."""
    nameless_nodes: Set[str] = frozenset()
    """Dead nodes whose guests have lost their names, which happens after five minutes."""

    def with_guests(self, updated: Mapping[int, Guest], lagging: Set[int] = frozenset()) -> "Inventory":
        guests = [updated.get(guest.vmid, guest) for guest in self.guests]
        return replace(self, guests=guests, lagging=lagging)

    @cached_property
    def by_id(self) -> dict[int, Guest]:
        return {guest.vmid: guest for guest in self.guests}

    @cached_property
    def by_name(self) -> dict[str, list[Guest]]:
        named: dict[str, list[Guest]] = {}
        for guest in self.guests:
            if guest.name:
                named.setdefault(guest.name.lower(), []).append(guest)
        return named

    @cached_property
    def down_nodes(self) -> set[str]:
        return {node.node for node in self.nodes if node.is_down}

    @property
    def cut_off(self) -> str | None:
        """Says so, if the node that we talk to has lost the others and with them its quorum."""
        unseen = [node.node for node in self.nodes if node.status == OUT_OF_SIGHT]
        seen = [node.node for node in self.nodes if not node.is_down]
        if not unseen:
            return None
        subject = f"{some(seen)} are" if len(seen) > 1 else f"{some(seen) or 'The node that we talk to'} is"
        return f"{subject} cut off without quorum, so the state of {some(unseen)} is unknown"

    @cached_property
    def distinct_storages(self) -> list[Storage]:
        """A shared storage once, through a node that reaches it; a local one for each node."""
        distinct: dict[tuple[str, str], Storage] = {}
        for storage in sorted(self.storages, key=lambda row: (not row.is_available, row.node in self.down_nodes)):
            distinct.setdefault((storage.storage, "" if storage.shared else storage.node), storage)
        return [distinct[key] for key in sorted(distinct)]

    def label_of(self, vmid: int) -> str:
        """The bare ID for a guest that is gone or hidden."""
        return self.by_id[vmid].label if vmid in self.by_id else str(vmid)

    def guest(self, reference: str) -> Guest:
        """By ID or whole name, never by a near match. `id:100` and `VM 100` can only be IDs."""
        wanted = reference.strip().lower()
        named = self.by_name.get(wanted, [])
        if number := re.fullmatch(r"(id: *|vm +)?([0-9]{1,9})", wanted):
            if with_id := self.by_id.get(int(number[2])):
                if not number[1] and any(guest is not with_id for guest in named):
                    raise id_or_name(wanted, named)
                return with_id
            if not named:
                raise not_found("guest", reference, [], LIST_GUESTS)
        match named:
            case [guest]:
                return guest
            case [] if self.nameless_nodes:
                raise self._may_be_on_a_dead_node(reference)
            case []:
                raise not_found("guest", reference, (guest.name for guest in self.guests if guest.name), LIST_GUESTS)
            case several:
                candidates = some(f"{guest.vmid} on {guest.node}" for guest in several)
                raise StewardError("ambiguous", f"Several guests are named {wanted}: {candidates}.", "Give the ID.")

    def _may_be_on_a_dead_node(self, name: str) -> StewardError:
        """It offers no near name: that would be another guest."""
        ids = some(guest.vmid for guest in self.guests if not guest.name and guest.node in self.nameless_nodes)
        nodes = f"{some(sorted(self.nameless_nodes))} {'is' if len(self.nameless_nodes) == 1 else 'are'} offline"
        message = f"'{shorten(name)}' cannot be looked up: {self.cut_off or nodes}. Guests there have no known name."
        next = f"Bring it back, or give the ID. Those there: {ids}." if ids else "Bring it back."
        return StewardError("node_unreachable", message, next, "later")

    def node(self, name: str) -> Node:
        for node in sorted(self.nodes, key=lambda node: node.node != name):
            if node.node.lower() == name.strip().lower():
                return node
        known = [node.node for node in self.nodes]
        raise not_found("node", name, known, f"Use one of {some(known, 20)}.")

    def storages_named(self, name: str, node: str | None = None) -> list[Storage]:
        """The distinct storages of that name: one if it is shared or `node` is given, else one for each node."""
        on_node = self.node(node).node if node else None
        rows = [row for row in self.storages if row.node == on_node] if on_node else self.distinct_storages
        found = [row for row in rows if row.storage == name]
        found = found or [row for row in rows if row.storage.lower() == name.strip().lower()]
        if not found:
            known = sorted({row.storage for row in rows})
            kind = f"storage on {on_node} named" if on_node else "storage"
            raise not_found(kind, name, known, f"Use one of {some(known, 20)}." if known else "Check Datastore.Audit.")
        return found

    def storage(self, name: str, node: str | None = None) -> Storage:
        found = self.storages_named(name, node)
        if len(found) > 1:
            raise StewardError(
                "ambiguous",
                f"{name} is a different storage on each of {some(row.node for row in found)}.",
                "Give `node`.",
            )
        return found[0]


def id_or_name(text: str, named: list[Guest]) -> StewardError:
    ids = [guest.vmid for guest in named]
    message = f"{text} can be read as an ID, but it is also the name of guest {some(ids)}."
    return StewardError("ambiguous", message, f"Write id:{text} or id:{ids[0]}.")


_ROW = Vm | Container | Node | Storage | _Pool | _Sdn | _Network


async def read_inventory(api: Reader) -> Inventory:
    rows = (await api.envelope("/cluster/resources", list[_ROW])).data
    inventory = Inventory(
        guests=sorted((row for row in rows if isinstance(row, Guest)), key=lambda guest: guest.vmid),
        nodes=sorted((row for row in rows if isinstance(row, Node)), key=lambda node: node.node),
        storages=sorted((row for row in rows if isinstance(row, Storage)), key=lambda row: (row.storage, row.node)),
        pools=sorted(row.pool for row in rows if isinstance(row, _Pool)),
    )
    if inventory.down_nodes:
        await _doubt_outages(inventory, api)
        _forget_samples(inventory)
        inventory.nameless_nodes = inventory.down_nodes & {guest.node for guest in inventory.guests if not guest.name}
    return inventory


async def _doubt_outages(inventory: Inventory, api: Reader) -> None:
    down = [node for node in inventory.nodes if node.is_down]
    up = len(inventory.nodes) - len(down)
    if up > len(down):
        return
    quorate = await read_quorate(api)
    if quorate is False or (quorate is None and up < len(down)):
        for node in down:
            node.status = OUT_OF_SIGHT


def _forget_samples(inventory: Inventory) -> None:
    """Proxmox keeps reporting a dead node's last sample for five minutes."""
    for row in (*inventory.guests, *inventory.storages):
        if row.node in inventory.down_nodes:
            row.status = "unknown"
            if isinstance(row, Guest):
                row.cpu = row.mem = row.uptime = None


def state_of(guest: Guest) -> str:
    if guest.is_template:
        return "template"
    return "hibernated" if guest.status == "stopped" and guest.lock == "suspended" else guest.status
