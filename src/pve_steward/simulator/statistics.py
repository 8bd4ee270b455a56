"""The figures that nodes report, and how they lag and expire."""

from typing import Any

from .cluster import Cluster
from .state.guests import Disk, Guest, properties
from .state.nodes import Node

SAMPLE_LIFETIME = 300
WORKERS = 3
HOST_OVERHEAD = 1.02


def note_outages(cluster: Cluster) -> None:
    for node in cluster.nodes.values():
        node.offline_since = None if node.online else node.offline_since or cluster.clock.now()


def note_stalls(cluster: Cluster, stalled: set[str]) -> None:
    """A node whose statistics are blocked keeps its last sample until that expires."""
    now = cluster.clock.now()
    for name in cluster.stalled_since.keys() - stalled:
        del cluster.stalled_since[name]
        cluster.nodes[name].reports = True
    for name in stalled:
        if now > cluster.stalled_since.setdefault(name, now) + SAMPLE_LIFETIME:
            cluster.nodes[name].reports = False


def sample_if_due(cluster: Cluster) -> bool:
    if not cluster.stats_lag or cluster.clock.now() < cluster.sampled_at + cluster.stats_lag:
        return False
    cluster.sampled_at = cluster.clock.now()
    # Samples are filed by ID and only expire, so a deleted guest's is there for the next guest with its ID.
    left = {vmid: {"orphaned": cluster.sampled_at} | sample for vmid, sample in cluster.samples.items()}
    cluster.samples = {
        vmid: old for vmid, old in left.items() if cluster.sampled_at < old["orphaned"] + SAMPLE_LIFETIME
    }
    cluster.samples |= {vmid: guest_sample(cluster, guest) for vmid, guest in cluster.guests.items()}
    return True


def has_samples(cluster: Cluster, node: Node) -> bool:
    return node.reports and (node.offline_since is None or cluster.clock.now() < node.offline_since + SAMPLE_LIFETIME)


def is_workers_first_call(subject: Node | Guest) -> bool:
    """Each worker measures CPU time from its own last status call, so on its first it answers 0."""
    subject.status_calls += 1
    return subject.status_calls <= WORKERS


def guest_sample(cluster: Cluster, guest: Guest) -> dict[str, Any]:
    """A guest's present figures, named as in /cluster/resources."""
    is_vm, maxmem, maxdisk = guest.kind == "qemu", guest.memory, _boot_disk_size(guest)
    uptime = max(1, int(cluster.clock.now() - guest.started)) if guest.running else 0
    # In time a VM touches all its memory. Where the host cannot see inside, it reports what the process holds.
    on_host = int(maxmem * HOST_OVERHEAD) if uptime and is_vm else 0
    inside = int(maxmem * guest.memory_load) if uptime else 0
    sample = {
        "status": "paused" if guest.running and guest.paused else guest.status,
        "name": guest.name,
        "template": int(guest.template),
        "uptime": uptime,
        "cpu": guest.cpu_load if uptime and not guest.paused else 0,
        "maxcpu": guest.cpus,
        "mem": inside if guest.reports_memory else on_host,
        "maxmem": maxmem,
        "disk": int(maxdisk * guest.disk_load) if uptime and not is_vm else 0,
        "maxdisk": maxdisk,
        "netin": uptime * 5200,
        "netout": uptime * 3100,
        "diskread": uptime * 9000,
        "diskwrite": uptime * 14000,
    }
    if cluster.version >= 9:
        sample["memhost"] = on_host
    return sample


def reported_sample(cluster: Cluster, guest: Guest) -> dict[str, Any]:
    """What the cluster believes of a guest, which may be old or nothing."""
    if guest.sampled and has_samples(cluster, cluster.nodes[guest.node]):
        sample = cluster.samples.get(guest.vmid) if cluster.stats_lag else guest_sample(cluster, guest)
        if sample:
            return {key: value for key, value in sample.items() if key != "orphaned"}
    return {"status": "unknown"}


def node_sample(cluster: Cluster, node: Node) -> dict[str, Any]:
    """A node's present figures, named as in /cluster/resources."""
    guests = [guest for guest in cluster.guests.values() if guest.node == node.name and guest.running]
    return {
        "uptime": max(1, int(cluster.stalled_since.get(node.name, cluster.clock.now()) - node.booted)),
        "cpu": min(1, node.idle_cpu + sum(guest.cpu_load * guest.cpus for guest in guests) / node.cpus),
        "maxcpu": node.cpus,
        "mem": min(node.memory, node.idle_memory + sum(int(guest.memory * guest.memory_load) for guest in guests)),
        "maxmem": node.memory,
        "disk": node.root_used,
        "maxdisk": node.root_size,
    }


def _boot_disk_size(guest: Guest) -> int:
    order = properties(guest.config.get("boot", "")).get("order", "").split(";")
    for key in ("rootfs", *order, guest.config.get("bootdisk", "")):
        if key in guest.config and not key.startswith("net"):
            disk = Disk.parse(key, guest.config[key])
            if not disk.is_cdrom:
                return disk.size
    return 0
