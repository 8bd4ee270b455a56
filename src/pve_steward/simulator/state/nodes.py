"""Nodes."""

from dataclasses import dataclass, field
from typing import Any

GIB = 2**30
Interfaces = dict[str, dict[str, Any]]  # by name, with the settings that the API takes


@dataclass
class PhysicalDisk:
    devpath: str
    type: str = "nvme"  # or ssd, hdd
    model: str = "Example NVMe 2TB"
    size: int = 2000398934016
    used: str = "LVM"
    health: str = "PASSED"
    life_left: int = 97  # per cent, which Proxmox calls `wearout`; an NVMe's can be negative, a hard disk has none
    bad_sectors: int = 0
    checksum_errors: int = 0  # as ZFS counts them
    spare: str | None = None  # AVAIL or INUSE, for a ZFS pool's spare


@dataclass
class Update:
    package: str
    installed: str
    available: str
    origin: str = "Debian"


@dataclass
class JournalLine:
    time: float
    service: str
    text: str
    pid: int = 1


@dataclass
class Node:
    name: str
    ip: str = "192.0.2.10"
    online: bool = True
    cpus: int = 16
    memory: int = 128 * GIB
    root_size: int = 100 * GIB
    root_used: int = 12 * GIB
    idle_cpu: float = 0.02  # what the node uses without its guests
    idle_memory: int = 2 * GIB
    zfs_cache: int = GIB  # the part of `idle_memory` that ZFS's ARC holds
    booted: float = 0.0
    offline_since: float | None = None  # noted by the simulator; samples expire five minutes later
    reports: bool = True  # False: its statistics daemon hangs, so it and its guests are "unknown"
    bridges: list[str] = field(default_factory=lambda: ["vmbr0"])
    pci_devices: list[str] = field(default_factory=list)  # such as 0000:01:00.0
    release: str | None = None  # None is the cluster's
    swap_size: int = 8 * GIB
    swap_used: int = 0
    iowait: float = 0.002
    status_calls: int = 0
    clock_offset: float = 0.0  # seconds ahead of the cluster's clock
    certificate_days: float = 500  # until its certificate expires
    subscription_key: str | None = None
    dns: dict[str, str] = field(default_factory=lambda: {"search": "lab.example", "dns1": "192.0.2.1"})
    disks: list[PhysicalDisk] = field(default_factory=lambda: [PhysicalDisk("/dev/nvme0n1")])
    has_zfs_tools: bool = True
    has_ceph_monitor: bool = True  # whether the program is installed, where the cluster has Ceph
    qdevice: dict[str, str] = field(default_factory=dict)  # what its QDevice daemon says, such as State and Algorithm
    zfs_errors: str = "No known data errors"
    zfs_health: dict[str, str] = field(default_factory=dict)  # by pool, where it is not ONLINE
    thin_metadata_used: float = 0.04  # a fraction, in each thin pool
    services: dict[str, str] = field(default_factory=dict)  # by name, where it is "dead" or "failed"
    updates: list[Update] = field(default_factory=list)
    journal: list[JournalLine] = field(default_factory=list)  # beside the lines that tasks and cron leave
    interfaces: Interfaces = field(default_factory=dict)  # empty is one port under vmbr0
    staged_interfaces: Interfaces | None = None

    def network(self) -> Interfaces:
        """A copy of the running interfaces. `bridges` decides which bridges there are."""
        uplink = {"type": "bridge", "autostart": 1, "bridge_ports": "eno1", "gateway": "192.0.2.1"}
        known = self.interfaces or {"eno1": {"type": "eth"}, "vmbr0": uplink | {"cidr": f"{self.ip}/24"}}
        others = {name: dict(each) for name, each in known.items() if each["type"] != "bridge"}
        return others | {name: dict(known.get(name, {"type": "bridge", "autostart": 1})) for name in self.bridges}
