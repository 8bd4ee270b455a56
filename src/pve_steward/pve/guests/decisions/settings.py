"""What a guest's settings hand to it, as a request gives them."""

import re
from typing import Any

from pve_steward.pve.client.devices import DISK_KEY, volume_of
from pve_steward.pve.client.options import parse_option
from pve_steward.pve.inventory.ids import is_image, owner_of
from pve_steward.pve.review.endpoint import Owners, Params
from pve_steward.wire.properties import BARE, is_on, is_set, parse_properties

# Config keys that only alter how a guest runs. Any other key may hand over a device, credentials or a command.
ORDINARY_KEY = re.compile(
    r"acpi|agent|allow-ksm|arch|audio0|autostart|balloon|bios|boot|bootdisk|cdrom|citype|ciupgrade|cmode|console|cores"
    r"|cpu|cpulimit|cpuunits|debug|description|freeze|hostname|hotplug|hugepages|keephugepages|keyboard|kvm|localtime"
    r"|machine|memory|migrate_downtime|migrate_speed|name|nameserver|numa\d*|onboot|ostype|reboot|rng0|scsihw"
    r"|searchdomain|shares|smbios1|smp|sockets|spice_enhancements|startdate|startup|swap|tablet|tags|tdf|timezone|tty"
    r"|vcpus|vga|vmgenid|vmstatestorage|watchdog|(net|ipconfig|ide|sata|scsi|virtio|efidisk|tpmstate|mp)\d+|rootfs"
)
CREATION_KEY = re.compile(
    r"vmid|pool|storage|start|unique|archive|ostemplate|restore|bwlimit|password|ssh-public-keys|unprivileged"
    r"|ciuser|cipassword|sshkeys|protection|template|import-working-storage|live-restore|ha-managed"
)
HOST_KEY = re.compile(r"args|hookscript|script|dumpdir|tmpdir|(dev|hostpci|virtiofs|usb|parallel)\d+")


def is_new_volume(volume: str) -> bool:
    """`storage:32` allocates a disk, `storage:cloudinit` a cloud-init drive."""
    return re.fullmatch(r"([\w.-]+:)?([0-9.]+|cloudinit)|none", volume) is not None


def is_privileged(params: Params) -> bool:
    """Of a creation. On version 8 a new container is privileged unless it is told otherwise."""
    return not is_on(params.get("unprivileged", is_set(params.get("restore")) or "ostemplate" not in params))


def is_restore(params: Params) -> bool:
    return "archive" in params or is_set(params.get("restore"))


def starts_when_made(params: Params) -> bool:
    return is_set(params.get("start")) or is_set(params.get("live-restore"))


def hands_over_the_host(key: str, value: Any) -> bool:
    """Whether a setting gives a guest a device, a path or a command of its host."""
    if key == "features":
        return bool(parse_properties(value).keys() - {"nesting", "keyctl"})
    if re.fullmatch(r"usb\d+", key) and parse_option(key, value).get(BARE, "").lower() == "spice":
        return False  # A port for the viewer's own devices.
    return bool(HOST_KEY.fullmatch(key)) or reaches_host(key, value)


def borrows_a_disk(params: Params, vmid: str = "", owners: Owners | None = None) -> bool:
    """It attaches a volume that exists and is not the guest's own, which the guest could then overwrite."""
    volumes = (volume_of(value) for key, value in params.items() if DISK_KEY.fullmatch(key) or key == "cdrom")
    existing = (
        each for each in volumes if each not in ("", "cdrom") and not is_new_volume(each) and not is_image(each)
    )
    return any(str((owners or {}).get(volume, owner_of(volume))) != vmid for volume in existing)


def reaches_host(key: str, value: Any) -> bool:
    if re.fullmatch(r"serial\d", key):
        return str(value) != "socket"
    if not DISK_KEY.fullmatch(key) and key not in ("cdrom", "archive", "ostemplate"):
        return False
    return any(text.startswith("/") for text in (volume_of(value), parse_properties(value).get("import-from", "")))


def is_ordinary(key: str, value: Any) -> bool:
    return bool(ORDINARY_KEY.fullmatch(key) or re.fullmatch(r"serial\d", key)) and not reaches_host(key, value)
