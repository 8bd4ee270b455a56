"""A guest's disks and NICs as its config spells them."""

import re

from pve_steward.units import UNITS
from pve_steward.wire.properties import BARE, parse_properties

DISK_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|mp|unused)\d+|rootfs")
NIC_KEY = re.compile(r"net\d+")
MAC = re.compile(r"(?:[0-9A-F]{2}:){5}[0-9A-F]{2}", re.IGNORECASE)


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
