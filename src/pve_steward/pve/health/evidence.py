"""Everything that the checks look at. None, or a missing entry, means that it was not read."""

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import Struct

from pve_steward.pve.backups.reads.analysis import Analysis
from pve_steward.pve.client.tasks import Task
from pve_steward.pve.guests.guest_config import Setting
from pve_steward.pve.guests.reads.guest import Snapshot
from pve_steward.pve.ha.reads import HaStatus
from pve_steward.pve.health.reads.probe import SILENCE, Gap
from pve_steward.pve.health.settings import Thresholds
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.reads import Guest, Inventory, Node, Storage
from pve_steward.pve.nodes import reads as nodes
from pve_steward.pve.nodes.decisions import Quorum
from pve_steward.pve.storage.reads.storages import Growth
from pve_steward.pve.storage.reads.volumes import Volume
from pve_steward.wire.numbers import Amount, Timestamp, Whole
from pve_steward.wire.reader import Json


class Votes(Struct):
    quorum: Quorum
    survives_any_node: bool
    qdevice: nodes.QDevice | None


class _CephSummary(Struct):
    message: str = ""


class CephCheck(Struct):
    severity: str
    summary: _CephSummary
    muted: bool = False


class CephHealth(Struct):
    checks: dict[str, CephCheck] = {}


class ClockOffset(Struct):
    """How far a node is ahead of this machine, give or take the time that the request took."""

    seconds: float
    error: float


class ThinPool(Struct):
    lv: str
    vg: str = ""
    metadata_size: Amount | None = None
    metadata_used: Amount | None = None


class StorageDefinition(Struct, rename="kebab"):
    storage: str
    type: str = ""
    prune_backups: str | None = None
    maxfiles: Whole = 0


class Replication(Struct):
    guest: Whole
    target: str = ""
    disable: bool = False
    fail_count: Whole = 0
    error: str | None = None
    next_sync: Timestamp = 0
    """Not always a time: 0 is never, 1 is at once, and a job that has not run yet is due in 1970."""
    pid: Whole | None = None
    remove_job: str | None = None

    @property
    def keeps_a_replica(self) -> bool:
        return not self.disable and not self.remove_job


class MissedStart(Struct):
    """A guest that is set to start with its node, and has not run since that booted."""

    guest: Guest
    booted: float
    reason: str


class Token(Struct):
    tokenid: str
    expire: Timestamp = 0


class User(Struct):
    userid: str
    enable: bool = True
    expire: Timestamp = 0
    groups: str | list[str] | None = None
    tokens: list[Token] | None = None


class Acl(Struct):
    path: str
    type: str
    ugid: str
    roleid: str


class Role(Struct):
    roleid: str
    privs: str = ""


class Realm(Struct):
    realm: str
    type: str = ""
    tfa: str | None = None


class _Factor(Struct):
    type: str = ""
    enable: bool = True


class SecondFactors(Struct):
    userid: str
    entries: list[_Factor] = []


@dataclass
class Accounts:
    users: list[User]
    acls: list[Acl]
    roles: list[Role]
    realms: list[Realm]
    factors: list[SecondFactors]


@dataclass
class Evidence:
    now: float
    limits: Thresholds
    scoped: ScopedInventory
    gaps: list[Gap]

    members: list[nodes.Member] | None = None
    votes: Votes | None = None
    ha: list[HaStatus] | None = None
    ceph: CephHealth | None = None
    recent_tasks: list[Task] | None = None
    """All that run, and the latest of each node."""
    failed_tasks: list[Task] = field(default_factory=list)

    statuses: list[tuple[Node, nodes.NodeStatus]] = field(default_factory=list)
    clocks: list[tuple[Node, ClockOffset]] = field(default_factory=list)
    services: list[tuple[Node, list[nodes.Service]]] = field(default_factory=list)
    certificates: list[tuple[Node, list[nodes.Certificate]]] = field(default_factory=list)
    updates: list[tuple[Node, list[nodes.Update]]] = field(default_factory=list)
    disks: list[tuple[Node, list[nodes.PhysicalDisk]]] = field(default_factory=list)
    zfs_pools: list[tuple[Node, list[nodes.ZfsPool]]] = field(default_factory=list)
    zfs_statuses: list[tuple[Node, nodes.ZfsStatus]] = field(default_factory=list)
    zfs_caches: dict[str, float] = field(default_factory=dict)
    thin_pools: list[tuple[Node, list[ThinPool]]] = field(default_factory=list)
    replication: list[tuple[Node, list[Replication]]] = field(default_factory=list)

    stalling_storages: list[tuple[Storage, str]] = field(default_factory=list)
    """Those that fail on a node whose statistics are stuck, and how."""
    """Asked for only on nodes that send no statistics."""
    storage_definitions: list[StorageDefinition] = field(default_factory=list)
    growth: dict[str, Growth] = field(default_factory=dict)
    volumes: list[Volume] = field(default_factory=list)
    sees_all_guests: bool = False
    backups: Analysis | None = None
    pruned_by_us: Collection[str] = ()
    """The storages that have `retention` in our configuration."""

    settings: list[tuple[Guest, list[Setting]]] = field(default_factory=list)
    snapshots: list[tuple[Guest, list[Snapshot]]] = field(default_factory=list)
    silent_agents: list[Guest] = field(default_factory=list)
    missed_starts: list[MissedStart] = field(default_factory=list)

    accounts: Accounts | None = None
    firewall: Json | None = None
    node_firewalls: list[tuple[Node, Json]] = field(default_factory=list)

    @property
    def inventory(self) -> Inventory:
        return self.scoped.visible

    @property
    def cluster_row(self) -> nodes.Member | None:
        """None on a standalone node too."""
        return next((member for member in self.members or () if member.type == "cluster"), None)

    @property
    def silent_nodes(self) -> set[str]:
        """Those that count as online, but did not answer. Only the second read needs one of the node's workers."""
        silent = {gap.subject for gap in self.gaps if gap.what in ("status", "services") and gap.error.code in SILENCE}
        return silent - self.inventory.down_nodes
