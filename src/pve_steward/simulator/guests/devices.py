"""The devices of its node that a VM uses, directly or through a mapping."""

from typing import Any

from ..cluster import Cluster
from ..errors import ApiError
from ..state.guests import Guest, properties
from .keys import family


def state_blockers(guest: Guest) -> list[str]:
    """What keeps its memory from being saved or sent."""
    found = [key for key in ("amd-sev", "intel-tdx") if key in guest.config]
    return found + (["virtiofs"] if any(family(key) == "virtiofs" for key in guest.config) else [])


def mapped(cluster: Cluster, guest: Guest) -> dict[str, dict[str, Any]]:
    """By config key, as the preconditions of a migration show them."""
    found: dict[str, dict[str, Any]] = {}
    for key, value in guest.config.items():
        if family(key) == "virtiofs":
            found[key] = {"name": properties(value, "dirid")["dirid"]}
        elif family(key) in ("hostpci", "usb") and (name := properties(value).get("mapping")):
            is_live = family(key) == "hostpci" and name in cluster.mappings and cluster.mappings[name].migrates_live
            found[key] = {"name": name} | ({"live-migration": 1} if is_live else {})
    return found


def missing_on(cluster: Cluster, guest: Guest, node: str) -> list[str]:
    there = {name for name, mapping in cluster.mappings.items() if node in mapping.nodes}
    return [key for key, device in mapped(cluster, guest).items() if device["name"] not in there]


def local_resources(cluster: Cluster, guest: Guest) -> list[str]:
    """Mapped devices are among them, except PCI devices that could move as the VM is now."""
    known = mapped(cluster, guest)

    def is_local(key: str, value: str) -> bool:
        if family(key) == "hostpci" and key in known:
            return guest.running and "live-migration" not in known[key]
        if family(key) == "usb":
            return properties(value, "host").get("host", "").lower() != "spice"
        if family(key) == "serial":
            return value != "socket"
        return family(key) in ("hostpci", "parallel", "ivshmem", "virtiofs")

    found = [key for key, value in guest.config.items() if is_local(key, str(value))]
    return (state_blockers(guest) if guest.running else []) + found


def check_can_move(cluster: Cluster, guest: Guest, target: str, force: bool) -> None:
    known = mapped(cluster, guest)
    unmapped = [key for key in local_resources(cluster, guest) if key not in known]
    if unmapped and (guest.running or not force):
        raise ApiError(f"can't migrate VM which uses local devices: {', '.join(unmapped)}")
    if missing := missing_on(cluster, guest, target):
        raise ApiError(f"can't migrate to '{target}': missing mapped devices {', '.join(missing)}")
    bound = [f"{key}:{device['name']}" for key, device in sorted(known.items()) if "live-migration" not in device]
    if bound and guest.running:
        raise ApiError(f"can't live migrate running VM which uses following mapped devices: {', '.join(bound)}")
