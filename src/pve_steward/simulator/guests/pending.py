"""Which changes reach a running guest, and applying those that waited."""

from typing import Any

from ..cluster import Cluster
from ..errors import bad_params
from ..params import split_list
from ..state.guests import DISK_KEY, Disk, Guest, properties
from .keys import family
from .network import mac_of
from .volumes import keep_as_unused

CLOUD_INIT = {
    "cicustom",
    "cipassword",
    "citype",
    "ciuser",
    "ciupgrade",
    "ipconfig",
    "nameserver",
    "searchdomain",
    "sshkeys",
}
_ALWAYS_LIVE = {"description", "hookscript", "lock", "onboot", "protection", "startup", "tags", "cpulimit", "cpuunits"}
_VM_LIVE = CLOUD_INIT | {"name", "migrate_downtime", "migrate_speed", "shares", "vmstatestorage", "hotplug", "unused"}
_CT_LIVE = {"hostname", "cores", "memory", "swap", "net", "unused"}
_NEEDS_HOTPLUG = {
    "net": "network",
    "scsi": "disk",
    "virtio": "disk",
    "usb": "usb",
    "tablet": "usb",
    "vcpus": "cpu",
    "memory": "memory",
}
_COLD_DRIVE_OPTIONS = ("aio", "cache", "discard", "iothread", "queues", "ssd", "ro", "product", "vendor")


def deletions(guest: Guest) -> list[str]:
    return split_list(guest.pending.get("delete"))


def revert(guest: Guest, key: str) -> None:
    guest.pending.pop(key, None)
    _set_deletions(guest, [each for each in deletions(guest) if each != key])


def stage(guest: Guest, key: str, value: Any) -> None:
    """None stands for deleting the key."""
    revert(guest, key)
    if value is None and key in guest.config:
        _set_deletions(guest, [*deletions(guest), key])
    elif value is not None and str(value) != str(guest.config.get(key)):
        guest.pending[key] = value


def apply(cluster: Cluster, guest: Guest) -> None:
    """Everything on a stopped guest; on a running one, what can be plugged."""
    changes = dict.fromkeys(deletions(guest)) | {key: new for key, new in guest.pending.items() if key != "delete"}
    problems = {}
    for key, new in changes.items():
        if guest.running and not _applies_live(guest, key, new):
            continue
        if guest.running and family(key) == "net" and (problem := _plug_problem(cluster, guest, properties(new))):
            problems[key] = f"hotplug problem - {problem}\n"
            continue
        revert(guest, key)
        old = guest.config.pop(key, None)
        if new is not None:
            guest.config[key] = new
        if DISK_KEY.fullmatch(key):
            _note_disk_change(cluster, guest, key, old, new)
    if problems:
        raise bad_params(problems)


def _plug_problem(cluster: Cluster, guest: Guest, nic: dict[str, str]) -> str | None:
    if not (name := nic.get("bridge")):
        return None
    if not (bridge := cluster.nodes[guest.node].network().get(name)):
        return f"bridge '{name}' does not exist"
    # A bridge that knows no VLANs gets a twin for each tag, on the same port.
    if "tag" in nic and not (bridge.get("bridge_vlan_aware") or bridge.get("bridge_ports")):
        return f"no physical interface on bridge '{name}'"
    return None


def _note_disk_change(cluster: Cluster, guest: Guest, key: str, old: Any, new: Any) -> None:
    if old is not None and family(key) != "unused":
        keep_as_unused(cluster, guest, Disk.parse(key, old))
    for disk in guest.disks:
        if new is not None and disk.is_unused and disk.key != key and disk.volid == Disk.parse(key, new).volid:
            del guest.config[disk.key]


def _set_deletions(guest: Guest, keys: list[str]) -> None:
    guest.pending.pop("delete", None)
    if keys:
        guest.pending["delete"] = ",".join(keys)


def _applies_live(guest: Guest, key: str, new: Any) -> bool:
    kind, old = family(key), guest.config.get(key)
    if kind in _ALWAYS_LIVE:
        return True
    if guest.kind == "lxc":
        return kind in _CT_LIVE or (kind == "mp" and old is None)
    if kind in _VM_LIVE:
        return True
    if key == "balloon":
        was_off, is_off = str(old) == "0", str(new) == "0"
        return was_off == is_off
    if old is not None and new is not None:
        if kind == "net" and mac_of(old) == mac_of(new) and str(old).split("=")[0] == str(new).split("=")[0]:
            return True
        if DISK_KEY.fullmatch(key):
            before, after = Disk.parse(key, old), Disk.parse(key, new)
            if before.is_cdrom and after.is_cdrom:
                return True
            if before.volid == after.volid:
                return all(before.options.get(name) == after.options.get(name) for name in _COLD_DRIVE_OPTIONS)
    hotplug = str(guest.config.get("hotplug", "1"))
    return _NEEDS_HOTPLUG.get(kind) in split_list("network,disk,usb" if hotplug == "1" else hotplug)
