"""Firewalls, the SDN, Ceph, resource mappings, load peaks, and the files that nodes can download."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Firewall:
    options: dict[str, Any] = field(default_factory=dict)
    rules: list[dict[str, Any]] = field(default_factory=list)
    log: list[tuple[float, str]] = field(default_factory=list)  # when, and what: "policy DROP: IN=fwbr100i0 ..."
    logged_on: str | None = None  # the node that holds a guest's lines; None is the one that it is on
    aliases: dict[str, str] = field(default_factory=dict)  # the address of each
    ipsets: dict[str, list[str]] = field(default_factory=dict)  # the addresses and aliases in each
    groups: dict[str, "Firewall"] = field(default_factory=dict)  # of the cluster; a security group has only rules


@dataclass
class Sdn:
    """As it is staged. It is never applied."""

    zones: dict[str, dict[str, Any]] = field(default_factory=dict)
    vnets: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass
class Ceph:
    checks: dict[str, tuple[str, str]] = field(default_factory=dict)  # "OSD_DOWN": ("HEALTH_WARN", "1 osds down")
    osds: int = 6
    osds_down: int = 0


@dataclass
class ResourceMapping:
    """One name for a PCI or USB device, or a folder, that several nodes have."""

    nodes: list[str]
    migrates_live: bool = False


@dataclass
class LogEntry:
    """A row of the cluster log."""

    time: int
    node: str
    user: str
    text: str
    is_error: bool = False


@dataclass
class Peak:
    """A stretch of history with other figures than usual. A guest's CPU peak shows on its node too."""

    subject: int | str  # a guest's ID or a node's name
    start: float
    seconds: float
    values: dict[str, float]  # by field of the history, such as cpu or iowait


@dataclass
class RemoteFile:
    size: int = 600 * 2**20
    checksum: str | None = None  # None matches any
    status: str = "200 OK"
