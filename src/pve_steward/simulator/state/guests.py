"""VMs and containers."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..errors import ApiError
from ..formats import parse_size

Config = dict[str, Any]

MIB = 2**20
DISK_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|mp|unused)\d+|rootfs|vmstate")


def properties(text: object, bare: str = "") -> dict[str, str]:
    """A stored property string, unchecked. Its bare value is filed under `bare`."""
    parts = (part.partition("=") for part in str(text).split(",") if part)
    return {key if equals else bare: value if equals else key for key, equals, value in parts}


@dataclass(frozen=True)
class Disk:
    key: str
    volid: str  # or a host path, `none` or `cdrom`
    options: dict[str, str]

    @classmethod
    def parse(cls, key: str, text: object) -> "Disk":
        options = properties(text)
        return cls(key, options.pop("", "") or options.pop("file", "") or options.pop("volume", ""), options)

    @property
    def storage(self) -> str | None:
        return self.volid.partition(":")[0] if ":" in self.volid and not self.volid.startswith("/") else None

    @property
    def size(self) -> int:
        return parse_size(self.options.get("size", "0"))

    @property
    def is_cdrom(self) -> bool:
        return self.options.get("media") == "cdrom"

    @property
    def is_cloudinit(self) -> bool:
        return "cloudinit" in self.volid

    @property
    def is_unused(self) -> bool:
        return self.key.startswith("unused")

    @property
    def is_image(self) -> bool:
        """A volume that holds the guest's own data, unlike an ISO or a host path."""
        return self.storage is not None and (self.is_cloudinit or not self.is_cdrom)

    def text(self, volid: str | None = None, **changes: str) -> str:
        options = sorted((self.options | changes).items(), key=lambda item: (item[0] != "mp", item[0]))
        return ",".join([volid or self.volid, *(f"{key}={value}" for key, value in options)])


def disks_of(config: Config) -> list[Disk]:
    return [Disk.parse(key, value) for key, value in config.items() if DISK_KEY.fullmatch(key)]


@dataclass
class Snapshot:
    snaptime: int
    config: Config = field(default_factory=dict)
    description: str = ""
    parent: str | None = None
    vmstate: bool = False


@dataclass
class Process:
    """What a command run through the guest agent does."""

    out: str = ""
    err: str = ""
    exitcode: int = 0
    seconds: float = 0.0


@dataclass(eq=False)
class Guest:
    vmid: int
    node: str
    kind: str = "qemu"
    status: str = "stopped"  # or "running", also while paused
    config: Config = field(default_factory=dict)
    pending: Config = field(default_factory=dict)  # `delete` lists the keys to be removed
    snapshots: dict[str, Snapshot] = field(default_factory=dict)  # oldest first
    paused: bool = False
    started: float = 0.0

    cpu_load: float = 0.03  # fractions of what it was given
    memory_load: float = 0.4
    disk_load: float = 0.3
    has_balloon_driver: bool = True
    status_calls: int = 0
    sampled: bool = True  # False: its row in /cluster/resources has no statistics
    ignores_shutdown: bool = False
    agent_silent: bool = False
    addresses: list[str] | None = None  # with prefix length; None is the configured one, or a DHCP lease
    files: dict[str, bytes] = field(default_factory=dict)
    programs: dict[str, Process | Callable[[list[str], str], Process]] = field(default_factory=dict)
    executed: list[list[str]] = field(default_factory=list)
    processes: dict[int, tuple[float, Process]] = field(default_factory=dict)  # by pid, with when each ends
    config_held: bool = False  # a task holds the lock on the configuration file
    cleanup_seconds: float = 0  # how long after a stop `qm cleanup` takes that lock
    stopped: float = 0

    @property
    def label(self) -> str:
        return "VM" if self.kind == "qemu" else "CT"

    @property
    def reports_memory(self) -> bool:
        """Whether the host learns how much of it is in use inside."""
        return self.kind == "lxc" or (self.has_balloon_driver and str(self.config.get("balloon")) != "0")

    @property
    def sid(self) -> str:
        return f"{self.label.lower()}:{self.vmid}"

    @property
    def name(self) -> str:
        if self.kind == "qemu":
            return str(self.config.get("name", f"VM {self.vmid}"))
        return str(self.config.get("hostname", f"CT{self.vmid}"))

    @property
    def running(self) -> bool:
        return self.status == "running"

    @property
    def template(self) -> bool:
        return self.flag("template")

    @property
    def cpus(self) -> int:
        return int(self.config.get("vcpus") or int(self.config.get("cores", 1)) * int(self.config.get("sockets", 1)))

    @property
    def memory(self) -> int:
        # Perl reads any number of digits, as a float.
        return int(min(float(str(self.config.get("memory", 512)).removeprefix("current=")), 2**63)) * MIB

    @property
    def disks(self) -> list[Disk]:
        return disks_of(self.config)

    @property
    def digest(self) -> str:
        state = (sorted(self.config.items()), sorted(self.pending.items()), self.snapshots)
        return hashlib.sha1(repr(state).encode()).hexdigest()

    def flag(self, key: str) -> bool:
        return bool(int(self.config.get(key, 0)))

    def check_unlocked(self) -> None:
        if lock := self.config.get("lock"):
            raise ApiError(f"{self.label} is locked ({lock})")

    def check_unprotected(self, refusal: str) -> None:
        if self.flag("protection"):
            raise ApiError(f"{refusal} - protection mode enabled")
