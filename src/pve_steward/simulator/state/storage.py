"""Storages and their volumes."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any

from ..errors import ApiError

TIB = 2**40
FILE_TYPES = {"dir", "nfs", "cifs", "cephfs", "btrfs"}
THIN_TYPES = {"lvmthin", "zfspool", "rbd"}
THIN_FILL = 0.4  # how much of a thin disk is written, unless its volume says
ALWAYS_SHARED = {"nfs", "cifs", "rbd", "cephfs", "iscsi", "iscsidirect", "zfs", "pbs"}
_FORMATS = {
    "dir": ("raw", "qcow2", "vmdk", "subvol"),
    "nfs": ("raw", "qcow2", "vmdk"),
    "cifs": ("raw", "qcow2", "vmdk"),
    "btrfs": ("raw", "subvol"),
    "zfspool": ("raw", "subvol"),
}


@dataclass
class Volume:
    name: str  # the volume ID without its storage
    content: str
    format: str
    size: int
    ctime: int = 0
    vmid: int | None = None
    subtype: str | None = None  # of a backup: qemu or lxc
    notes: str = ""
    protected: bool = False
    verification: str | None = None
    guest_config: dict[str, Any] | None = None  # of a backup: what a restore brings back
    base: str | None = None  # of a linked clone: the name of the template's volume
    used: int | None = None  # the space it takes, if not the usual
    encrypted: str | None = None  # on a backup server: the key's fingerprint
    checksum: str | None = None  # of a download; None matches any


@dataclass
class Storage:
    name: str
    type: str = "dir"
    content: list[str] = field(default_factory=list)
    shared: bool = False
    nodes: list[str] | None = None  # None is every node
    enabled: bool = True
    offline_on: set[str] = field(default_factory=set)  # nodes that cannot reach it
    user_may_prune: bool = True  # on a backup server; its role DatastoreBackup may not
    total: int = 4 * TIB
    other_used: int = 0  # space taken by what is not listed
    growth_per_day: int = 0  # in its usage history
    options: dict[str, Any] = field(default_factory=dict)  # the rest of its definition: path, prune-backups...
    volumes: dict[str, dict[str, Volume]] = field(default_factory=dict)  # by node ("" if shared), then by name

    def __post_init__(self) -> None:
        self.shared = self.shared or self.type in ALWAYS_SHARED
        if not self.content:
            files = ["iso", "vztmpl", "backup", "snippets", "import"] if self.type in FILE_TYPES else []
            self.content = ["backup"] if self.type == "pbs" else ["images", "rootdir", *files]

    @property
    def chains_snapshots(self) -> bool:
        return bool(self.options.get("snapshot-as-volume-chain"))

    @property
    def formats(self) -> tuple[str, ...]:
        """Of guests' disks. The first is the default, unless the storage names another."""
        if self.type == "lvm" and self.chains_snapshots:
            return "qcow2", "raw"
        return _FORMATS.get(self.type, ("raw",))

    def format_for(self, wanted: str | None) -> str:
        return wanted if wanted and wanted in self.formats else self.options.get("format", self.formats[0])

    def on(self, node: str) -> dict[str, Volume]:
        """The volumes that this node sees."""
        return self.volumes.setdefault("" if self.shared else node, {})

    def available_on(self, node: str) -> bool:
        return self.enabled and (self.nodes is None or node in self.nodes)

    def active_on(self, node: str) -> bool:
        return self.available_on(node) and node not in self.offline_on

    def used(self, node: str) -> int:
        return min(self.total, self.other_used + sum(map(self.space_of, self.on(node).values())))

    def space_of(self, volume: Volume) -> int:
        if volume.used is not None:
            return volume.used
        return int(volume.size * THIN_FILL) if self.type in THIN_TYPES else volume.size

    def definition(self) -> dict[str, Any]:
        """As /storage shows it. What its type requires and `options` lacks is made up from its name."""
        path, host = f"/mnt/pve/{self.name}", "192.0.2.50"
        usual = {
            "dir": {"path": f"/mnt/{self.name}"},
            "nfs": {"path": path, "server": host, "export": f"/export/{self.name}"},
            "cifs": {"path": path, "server": host, "share": self.name},
            "cephfs": {"path": path},
            "btrfs": {"path": f"/mnt/{self.name}"},
            "lvm": {"vgname": self.name},
            "lvmthin": {"vgname": "pve", "thinpool": "data" if self.name == "local-lvm" else self.name},
            "zfspool": {"pool": self.name},
            "rbd": {"pool": self.name},
            "pbs": {"server": host, "datastore": self.name, "username": "backup@pbs"},
        }
        settings = {
            "nodes": ",".join(self.nodes or ()),
            "shared": int(self.shared),
            "disable": int(not self.enabled),
        }
        return (
            {"storage": self.name, "type": self.type, "content": ",".join(self.content)}
            | usual.get(self.type, {})
            | {key: value for key, value in settings.items() if value}
            | self.options
        )

    def path_of(self, name: str) -> str:
        """Where a node finds a volume."""
        config = self.definition()
        if self.type in FILE_TYPES:
            folder, _, file = name.rpartition("/")
            folders = {"backup": "dump", "iso": "template/iso", "vztmpl": "template/cache"}
            disks = f"images/{folder.rpartition('/')[2]}"
            return f"{config['path']}/{disks if folder[:1].isdigit() else folders.get(folder, folder)}/{file}"
        if self.type == "pbs":
            return f"pbs://{config['username']}@{config['server']}:{config['datastore']}/{name.partition('/')[2]}"
        root = {"zfspool": "/dev/zvol/", "rbd": "rbd:"}.get(self.type, "/dev/")
        return f"{root}{config.get('pool') or config.get('vgname')}/{name.rpartition('/')[2]}"

    def check_enabled(self, node: str) -> None:
        if not self.enabled:
            raise ApiError(f"storage '{self.name}' is disabled")
        if not self.available_on(node):
            raise ApiError(f"storage '{self.name}' is not available on node '{node}'")

    def activate(self, node: str) -> None:
        self.check_enabled(node)
        if node in self.offline_on and self.type == "dir":
            raise ApiError(
                f"unable to activate storage '{self.name}' - directory is expected to be a mount point "
                f"but is not mounted: '{self.options.get('path', f'/mnt/{self.name}')}'"
            )
        if node in self.offline_on:
            raise ApiError(f"storage '{self.name}' is not online")

    def add(self, node: str, volume: Volume) -> str:
        """Returns the volume ID."""
        self.on(node)[volume.name] = volume
        return f"{self.name}:{volume.name}"

    def allocate(
        self, node: str, vmid: int, size: int, content: str, ctime: float, format: str = "raw", suffix: str = ""
    ) -> str:
        """Makes a guest's disk, under the first free number unless `suffix` names it. Returns the volume ID."""
        prefix = "vm"
        if (self.type, content) == ("zfspool", "rootdir"):
            prefix, format = "subvol", "subvol"
        elif self.type not in FILE_TYPES:
            format = self.format_for(format)

        def named(prefix: str, ending: str) -> str:
            stem = f"{prefix}-{vmid}-{ending}"
            if self.type in FILE_TYPES:
                return f"{vmid}/{stem}.{format}"
            return stem + (".qcow2" if format == "qcow2" else "")

        endings = (f"disk-{index}" for index in itertools.count())
        taken = self.on(node)
        ending = suffix or next(e for e in endings if named(prefix, e) not in taken and named("base", e) not in taken)
        return self.add(node, Volume(named(prefix, ending), content, format, size, int(ctime), vmid))

    def add_backup(
        self, node: str, vmid: int, kind: str, ctime: float, size: int, zone: tzinfo = UTC, **fields: Any
    ) -> Volume:
        if self.type == "pbs":
            group = "vm" if kind == "qemu" else "ct"
            name = f"backup/{group}/{vmid}/{datetime.fromtimestamp(ctime, UTC):%Y-%m-%dT%H:%M:%SZ}"
            format = f"pbs-{group}"
        else:
            format = fields.pop("format", "vma.zst" if kind == "qemu" else "tar.zst")
            name = f"backup/vzdump-{kind}-{vmid}-{datetime.fromtimestamp(ctime, zone):%Y_%m_%d-%H_%M_%S}.{format}"
        volume = Volume(fields.pop("name", name), "backup", format, size, int(ctime), vmid, kind, **fields)
        self.add(node, volume)
        return volume
