"""Property strings such as `local-lvm:vm-100-disk-0,iothread=1,size=32G`, and the sizes inside them."""

import re
from collections.abc import Mapping

from pve_steward.errors import invalid, shorten
from pve_steward.proxmox.paths import FORBIDDEN

BARE = ""
"""The key under which the one value without a name is kept."""

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
DISK_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|mp|unused)\d+|rootfs")
NIC_KEY = re.compile(r"net\d+")
MAC = re.compile(r"(?:[0-9A-F]{2}:){5}[0-9A-F]{2}", re.IGNORECASE)


def parse_properties(text: object) -> dict[str, str]:
    """Keeps the order and the spelling, so that printing it again changes nothing."""
    properties: dict[str, str] = {}
    for part in str(text).split(","):
        if not part.strip():
            continue
        key, equals, value = part.partition("=")
        if not equals:
            key, value = BARE, part
        if key in properties or (equals and not (key and value)):
            raise invalid(
                f"'{shorten(str(text))}' is not a valid property string, at '{shorten(part, 60)}'.",
                "Write key=value pairs between commas, each key once.",
            )
        properties[key] = value
    return properties


def print_properties(properties: Mapping[str, object]) -> str:
    parts = []
    for key, value in sorted(properties.items(), key=lambda item: item[0] != BARE):
        text = str(int(value) if isinstance(value, bool) else value)
        if not text or "," in text or "=" in (key or text) or "," in key:
            raise invalid(f"'{shorten(text)}' cannot be the value of {key or 'this option'}.", "Leave out , and =.")
        if FORBIDDEN.search(key + text):
            raise invalid(f"{shorten(text)!r} holds a control character.", "Give it on one line.")
        parts.append(f"{key}={text}" if key else text)
    return ",".join(parts)


def is_on(value: object) -> bool:
    return str(value).lower() in ("1", "on", "yes", "true")


def volume_of(disk: object) -> str:
    """The volume ID, host path or `none` that a disk or mount point holds."""
    properties = parse_properties(disk)
    return properties.get(BARE) or properties.get("file") or properties.get("volume") or ""


def storage_of(volume: str) -> str | None:
    storage, colon, _ = volume.partition(":")
    return storage if colon and not volume.startswith("/") else None


def parse_size(text: str) -> int | None:
    """Bytes of a size as Proxmox writes it: binary units, and bytes where there is none."""
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)([KMGT]?)(?:(?<=[KMGT])iB)?", text)
    return int(float(found[1]) * UNITS[found[2]]) if found else None


def print_size(size: int) -> str:
    unit = next(unit for unit in reversed(UNITS) if size % UNITS[unit] == 0)
    return f"{size // UNITS[unit]}{unit}"
