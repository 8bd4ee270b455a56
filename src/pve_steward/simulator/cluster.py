"""A cluster's whole state, with look-ups that refuse as Proxmox does, and ways to add nodes and storage."""

import uuid
from datetime import UTC, tzinfo
from pathlib import Path
from random import Random
from typing import Any

from .clock import DAY, Clock
from .errors import ApiError
from .state.access import Access, builtin_roles
from .state.backup_jobs import BackupJob
from .state.extras import Ceph, Firewall, LogEntry, Peak, RemoteFile, ResourceMapping, Sdn
from .state.guests import Guest
from .state.ha import Ha
from .state.nodes import GIB, Node
from .state.replication import ReplicationJob
from .state.storage import Storage, Volume
from .tasks import Tasks


class Cluster:
    def __init__(self, version: int, seed: int, task_seconds: float, stats_lag: float) -> None:
        self.version = version
        self.task_seconds = task_seconds
        self.stats_lag = stats_lag
        self.seed = seed
        self.random = Random(seed)
        self.clock = Clock()
        self.tasks = Tasks(self.clock, lambda: self.task_seconds)

        self.name: str | None = "lab"  # None is a standalone node
        self.quorate: bool | None = None  # None follows the nodes that are online
        self.zone: tzinfo = UTC
        self.nodes: dict[str, Node] = {}
        self.guests: dict[int, Guest] = {}
        self.storages: dict[str, Storage] = {}
        self.backup_jobs: dict[str, BackupJob] = {}
        self.replication: dict[str, ReplicationJob] = {}
        self.ha = Ha()
        self.access = Access(builtin_roles(version))
        self.pools = self.access.pools
        self.options: dict[str, Any] = {}  # datacenter.cfg
        self.firewalls: dict[str, Firewall] = {}  # by "cluster", a node's name or a guest's ID as text
        self.sdn = Sdn()
        self.mappings: dict[str, ResourceMapping] = {}
        self.schema_file: Path | str | None = None  # served as the API schema instead of our own
        self.backup_failures: dict[int, str] = {}  # by guest, the error that each of its backups ends with
        self.refusing: set[str] = set()  # offline nodes that are still on the network, as during a reboot
        self.log: list[LogEntry] = []  # beside the entries that tasks leave
        self.peaks: list[Peak] = []
        self.ceph: Ceph | None = None
        self.remote_files: dict[str, RemoteFile] = {}  # by URL; any other URL is a sound file
        self.metric_servers: dict[str, dict[str, Any]] = {}
        self.acme_accounts: dict[str, str] = {}  # each one's contact address
        self.acme_plugins: dict[str, dict[str, Any]] = {"standalone": {"type": "standalone"}}
        self.samples: dict[int, dict[str, Any]] = {}  # guests' last statistics, while they lag
        self.sampled_at = 0.0
        self.stalled_since: dict[str, float] = {}  # by node, while a hung storage blocks its statistics

    @property
    def release(self) -> str:
        return "9.2.11" if self.version >= 9 else "8.4.21"

    @property
    def has_quorum(self) -> bool:
        if self.quorate is not None:
            return self.quorate
        return 2 * sum(node.online for node in self.nodes.values()) > len(self.nodes)

    def check_quorum(self, lock: str | None = None, prefix: str = "") -> None:
        """`lock` names the cluster lock that a write takes, such as file-user_cfg."""
        if not self.has_quorum:
            raise ApiError(f"{prefix}cfs-lock '{lock}' error: no quorum!" if lock else "cluster not ready - no quorum?")

    def guest_on(self, node: str, kind: str, vmid: int) -> Guest:
        guest = self.guests.get(vmid)
        if not guest or (guest.node, guest.kind) != (node, kind):
            folder = "qemu-server" if kind == "qemu" else "lxc"
            raise ApiError(f"Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist")
        return guest

    def storage(self, name: str) -> Storage:
        if name not in self.storages:
            raise ApiError(f"storage '{name}' does not exist")
        return self.storages[name]

    def active_storage(self, node: str, name: str) -> Storage:
        storage = self.storage(name)
        storage.activate(node)
        return storage

    def volume(self, node: str, volid: str) -> Volume | None:
        storage, _, name = volid.partition(":")
        return self.storages[storage].on(node).get(name) if storage in self.storages else None

    def pool_of(self, vmid: int) -> str | None:
        return next((pool.name for pool in self.pools.values() if vmid in pool.vms), None)

    def next_vmid(self) -> int:
        return next(vmid for vmid in range(100, 101 + len(self.guests)) if vmid not in self.guests)

    def new_mac(self) -> str:
        return "BC:24:11:" + self.random.randbytes(3).hex(":").upper()

    def new_uuid(self) -> str:
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def add_node(self, name: str | None = None, **fields: Any) -> Node:
        """The first node brings the storage `local`."""
        number = len(self.nodes) + 1
        defaults: dict[str, Any] = {"ip": f"192.0.2.{10 + number}", "booted": self.clock.now() - 30 * DAY}
        node = Node(name or f"pve{number}", **defaults | fields)
        self.nodes[node.name] = node
        if "local" not in self.storages:
            self.add_storage("local", options={"path": "/var/lib/vz"})
        return node

    def add_storage(self, name: str, type: str = "dir", content: str | list[str] = "", **fields: Any) -> Storage:
        kinds = content.replace(",", " ").split() if isinstance(content, str) else content
        self.storages[name] = Storage(name, type, kinds, **fields)
        return self.storages[name]

    def add_volume(self, volid: str, size: int = GIB, *, node: str | None = None, **fields: Any) -> Volume:
        """A file such as local:iso/debian.iso, on every node unless one is named."""
        storage, _, name = volid.partition(":")
        folder = name.partition("/")[0]
        defaults: dict[str, Any] = {
            "content": folder if folder in ("iso", "vztmpl", "backup", "snippets", "import") else "images",
            "format": _format_of(name),
            "ctime": int(self.clock.now()),
        }
        volume = Volume(name, size=size, **defaults | fields)
        self._node(node)
        for each in [node] if node else self.nodes:
            self.storages[storage].add(each, volume)
        return volume

    def _node(self, name: str | None) -> str:
        name = name or next(iter(self.nodes), None)
        return name if name in self.nodes else self.add_node(name).name


def _format_of(name: str) -> str:
    if name.endswith(".tar.zst"):
        return "tzst"
    return name.rpartition(".")[2] if "." in name else "raw"
