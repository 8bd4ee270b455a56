"""Nodes."""

from dataclasses import dataclass, field

GIB = 2**30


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
    booted: float = 0.0
    offline_since: float | None = None  # noted by the simulator; samples expire five minutes later
    reports: bool = True  # False: its statistics daemon hangs, so it and its guests are "unknown"
    bridges: list[str] = field(default_factory=lambda: ["vmbr0"])
    pci_devices: list[str] = field(default_factory=list)  # such as 0000:01:00.0
