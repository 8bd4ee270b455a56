"""The guests that the presets are furnished with."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .simulator import Simulator
from .state.guests import Guest

SHARED_DISKS = "ceph-vm"
TEMPLATE = 9000


class Spec(NamedTuple):
    vmid: int
    name: str
    kind: str
    node: int  # counted from 1
    tags: str
    cores: int = 2
    memory_gib: float = 2
    disk_gib: int = 16
    storage: str = "local-lvm"
    status: str = "running"


# Those that tests and planted problems rely on come first, for clusters of fewer than 30.
HOMELAB = [
    Spec(100, "web", "qemu", 1, "prod;web", 2, 4, 32),
    Spec(101, "db", "qemu", 2, "prod", 4, 16, 64, SHARED_DISKS),
    Spec(102, "build", "qemu", 1, "lab", 4, 8, 32, status="stopped"),
    Spec(200, "dns", "lxc", 1, "infra", 1, 0.5, 8),
    Spec(201, "wiki", "lxc", 2, "lab", 1, 1, 8),
    Spec(TEMPLATE, "debian-cloud", "qemu", 1, "", 2, 2, 4, SHARED_DISKS, "stopped"),
    Spec(103, "nextcloud", "qemu", 1, "prod", 4, 8, 128, "tank"),
    Spec(104, "mail", "qemu", 2, "prod", 2, 4, 48),
    Spec(105, "win11", "qemu", 3, "desktop", 4, 8, 64, status="stopped"),
    Spec(106, "analytics", "qemu", 3, "data", 12, 32, 64),
    Spec(107, "gitlab", "qemu", 2, "dev", 4, 8, 64, "tank"),
    Spec(108, "staging", "qemu", 3, "dev", 2, 4, 32, status="stopped"),
    Spec(202, "scratch", "lxc", 3, "lab", 1, 1, 8),
    Spec(109, "homeassistant", "qemu", 1, "home", 2, 4, 32),
    Spec(110, "k3s-1", "qemu", 1, "k8s", 4, 8, 32),
    Spec(111, "k3s-2", "qemu", 2, "k8s", 4, 8, 32),
    Spec(112, "k3s-3", "qemu", 3, "k8s", 4, 8, 32),
    Spec(113, "docker", "qemu", 1, "home", 4, 6, 48, "tank"),
    Spec(114, "ci-runner", "qemu", 3, "lab", 2, 4, 32),
    Spec(115, "identity", "qemu", 2, "prod", 2, 2, 16),
    Spec(203, "proxy", "lxc", 1, "prod;web", 1, 0.5, 4),
    Spec(204, "vpn", "lxc", 1, "infra", 1, 0.25, 4),
    Spec(205, "grafana", "lxc", 2, "monitoring", 1, 1, 8),
    Spec(206, "prometheus", "lxc", 2, "monitoring", 2, 2, 32, "tank"),
    Spec(207, "jellyfin", "lxc", 3, "home;media", 4, 4, 32, "tank"),
    Spec(208, "vault", "lxc", 1, "prod", 1, 0.5, 4),
    Spec(209, "paperless", "lxc", 2, "home", 2, 2, 16),
    Spec(210, "mqtt", "lxc", 1, "home", 1, 0.25, 4),
    Spec(211, "unifi", "lxc", 3, "infra", 2, 2, 8),
    Spec(212, "uptime", "lxc", 3, "monitoring", 1, 0.5, 4),
]
_POOLS = {"prod": "production", "lab": "lab", "dev": "lab", "home": "home"}
_ROLES = ["app", "api", "worker", "cache", "queue", "search", "batch", "edge", "report"]
_TAGS = ["prod", "prod;web", "dev", "lab", "data", "k8s", "infra"]


def generated() -> Iterator[Spec]:
    for vmid in itertools.count(1000):
        if vmid != TEMPLATE:
            yield Spec(
                vmid,
                f"{_ROLES[vmid % len(_ROLES)]}-{vmid}",
                "lxc" if vmid % 5 < 2 else "qemu",
                vmid,
                _TAGS[vmid % len(_TAGS)],
                cores=1 + vmid % 3,
                memory_gib=2 ** (vmid % 3),
                storage="tank" if vmid % 11 == 0 else "local-lvm",
                status="stopped" if vmid % 13 == 0 else "running",
            )


def add(sim: Simulator, spec: Spec, today: float) -> Guest:
    is_vm, memory = spec.kind == "qemu", int(spec.memory_gib * 1024)
    guest = sim.add_guest(
        spec.vmid,
        spec.name,
        kind=spec.kind,
        node=f"pve{(spec.node - 1) % len(sim.nodes) + 1}",
        status=spec.status,
        storage=spec.storage,
        disk_gib=spec.disk_gib,
        pool=_POOLS.get(spec.tags.partition(";")[0]),
        ha="started" if spec.name == "db" else None,
        tags=spec.tags or None,
        cores=spec.cores,
        memory=str(memory) if is_vm else memory,
        onboot=1 if spec.status == "running" else None,
        started=today - 86400 * sim.random.randint(10, 29),
        cpu_load=round(sim.random.uniform(0.06, 0.2), 3),
        memory_load=round(sim.random.uniform(0.4, 0.75), 3),
    )
    subnet, host = divmod(spec.vmid, 250)
    if subnet > 0:
        host += 1  # no address ends in .0
    address = f"10.20.{subnet}.{host}/16"
    if spec.vmid == TEMPLATE:
        _make_template(sim, guest, today)
    elif is_vm or spec.name == "dns":
        guest.addresses = [address]
    else:
        guest.config["net0"] = guest.config["net0"].replace("ip=dhcp", f"ip={address}").replace("hw", "gw=10.20.0.1,hw")
    return guest


def _make_template(sim: Simulator, guest: Guest, today: float) -> None:
    storage = sim.storages[SHARED_DISKS]
    disk = storage.on(guest.node).pop(f"vm-{TEMPLATE}-disk-0")
    disk.name = f"base-{TEMPLATE}-disk-0"
    storage.add(guest.node, disk)
    drive = storage.allocate(guest.node, TEMPLATE, 4 * 2**20, "images", today, suffix="cloudinit")
    guest.config |= {
        "template": 1,
        "scsi0": guest.config["scsi0"].replace(":vm-", ":base-"),
        "ide2": f"{drive},media=cdrom",
        "ciuser": "debian",
        "ipconfig0": "ip=dhcp",
        "serial0": "socket",
        "vga": "serial0",
    }
