"""What a node reports about itself, and the cluster's membership."""

import re
import time
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from pve_steward.errors import StewardError
from pve_steward.pve.inventory.reads import Node
from pve_steward.wire.numbers import Amount, Timestamp, Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.reader import Reader

MAX_CLOCK_LEAD_SECONDS = 3600


class Member(Struct):
    """A row of the cluster's status: a node, or the cluster itself, which a standalone node lacks."""

    type: str
    name: str = ""
    quorate: bool | None = None
    nodes: Whole | None = None
    online: bool = False
    local: bool = False
    ip: str | None = None


class Usage(Struct):
    total: Amount | None = None
    used: Amount | None = None


class _Processor(Struct):
    model: str | None = None
    cpus: Whole | None = None


class NodeStatus(Struct):
    uptime: Amount | None = None
    loadavg: list[Amount] = []
    pveversion: str = ""
    kversion: str = ""
    cpuinfo: _Processor = field(default_factory=_Processor)
    memory: Usage = field(default_factory=Usage)
    swap: Usage = field(default_factory=Usage)
    rootfs: Usage = field(default_factory=Usage)
    zfs_cache: Amount | None = None
    """Part of the used memory. Proxmox does not send it here: see `read_zfs_caches`."""
    sampled_cpu: Amount | None = None
    sampled_iowait: Amount | None = None
    """These stand in for Proxmox's `cpu` and `wait`. `samples.py` says why."""

    @property
    def version(self) -> str | None:
        """From `pve-manager/9.1.1/42db4a6c`."""
        parts = self.pveversion.split("/")
        return parts[1] if len(parts) > 1 else None

    @property
    def kernel(self) -> str | None:
        words = self.kversion.split()
        return words[1] if len(words) > 1 else None


class NetworkInterface(Struct):
    iface: str
    type: str = ""
    active: bool = False
    cidr: str | None = None
    cidr6: str | None = None
    gateway: str | None = None
    bridge_ports: str | None = None
    slaves: str | None = None
    bridge_vlan_aware: bool = False


class PhysicalDisk(Struct):
    devpath: str
    model: str | None = None
    type: str | None = None
    size: Amount | None = None
    health: str | None = None
    used: str | None = None
    wearout: Any = None

    @property
    def life_left_pct(self) -> float | None:
        """Proxmox's `wearout` counts down from 100, on an NVMe past zero. It is `N/A` for a spinning disk."""
        is_number = re.fullmatch(r"-?[0-9]{1,3}(\.[0-9]+)?", str(self.wearout))
        return float(self.wearout) if is_number else None


class ZfsDevice(Struct):
    """A disk, a group such as a mirror, or a section such as `spares`, which has no state."""

    name: str
    state: str | None = None
    read: Amount = 0
    write: Amount = 0
    cksum: Amount = 0
    children: list["ZfsDevice"] = []

    def with_descendants(self) -> Iterator["ZfsDevice"]:
        yield self
        for child in self.children:
            yield from child.with_descendants()


class ZfsPool(Struct):
    name: str
    health: str = "UNKNOWN"


class ZfsStatus(Struct):
    """What `zpool status` says of one pool."""

    name: str
    errors: str = ""
    children: list[ZfsDevice] = []

    @property
    def has_lost_data(self) -> bool:
        return self.errors not in ("", "No known data errors")


class Service(Struct, rename="kebab"):
    name: str
    state: str = "unknown"
    active_state: str = ""
    unit_state: str = ""


class Update(Struct, rename="pascal"):
    package: str
    version: str = ""
    old_version: str | None = None


class Certificate(Struct):
    filename: str = ""
    notafter: Timestamp | None = None
    issuer: str | None = None
    fingerprint: str | None = None


class Clock(Struct):
    time: Timestamp
    timezone: str = "UTC"


async def read_members(api: Reader) -> list[Member]:
    return await api.rows("/cluster/status", Member)


async def read_node_status(api: Reader, node: Node) -> NodeStatus:
    return await api.get(node.path("status"), NodeStatus)


async def read_disks(api: Reader, node: Node) -> list[PhysicalDisk]:
    return sorted(await api.rows(node.path("disks", "list"), PhysicalDisk), key=lambda disk: disk.devpath)


async def read_services(api: Reader, node: Node) -> list[Service]:
    return await api.rows(node.path("services"), Service)


async def read_updates(api: Reader, node: Node) -> list[Update]:
    """Needs Sys.Modify, although it is a read."""
    return sorted(await api.rows(node.path("apt", "update"), Update), key=lambda update: update.package)


async def read_proxmox_updates(api: Reader, node: Node) -> list[Update]:
    """Of Proxmox's own packages only, for which Sys.Audit is enough."""
    packages = await api.rows(node.path("apt", "versions"), Update)
    return [each for each in packages if each.old_version and each.version and each.version != each.old_version]


async def read_certificates(api: Reader, node: Node) -> list[Certificate]:
    return sorted(await api.rows(node.path("certificates", "info"), Certificate), key=lambda each: each.filename)


async def check_our_clock(api: Reader, node: str) -> None:
    """Ages are counted by our clock. If that runs ahead, a clean-up by age would take what is still young."""
    try:
        ahead = time.time() - (await api.get(api_path("nodes", node, "time"), Clock)).time
    except StewardError as error:
        if error.code == "permission_denied":
            return  # A token that may only manage backups has no other clock to go by.
        raise
    if ahead > MAX_CLOCK_LEAD_SECONDS:
        message = f"This machine's clock is {ahead / 3600:.0f} hours ahead of {node}'s, so ages cannot be trusted."
        raise StewardError("clock_ahead", message, "Set whichever clock is wrong.")


async def read_clock(api: Reader, node: Node) -> Clock:
    return await api.get(node.path("time"), Clock)


class _Voter(Struct):
    name: str
    quorum_votes: Whole = 1


async def read_votes(api: Reader) -> dict[str, int]:
    return {voter.name: voter.quorum_votes for voter in await api.rows("/cluster/config/nodes", _Voter)}


class QDevice(Struct, rename="pascal"):
    """An outside machine that casts votes, so that a cluster survives more failures."""

    state: str = ""
    algorithm: str = ""

    @property
    def is_connected(self) -> bool:
        return self.state == "Connected"


async def read_qdevice(api: Reader) -> QDevice | None:
    """Where there is none, Proxmox answers with an empty object or with null."""
    try:
        qdevice: QDevice | None = (await api.envelope("/cluster/config/qdevice", QDevice | None)).data
    except StewardError as error:
        # Proxmox does not check that it could connect to the socket, which a dead daemon leaves behind.
        if "undefined value as a symbol reference" in error.message:
            return QDevice("its daemon does not answer")
        raise
    return None if qdevice == QDevice() else qdevice
