"""A guest's options that are property strings, edited so that all that was not mentioned stays."""

import re
from collections.abc import Mapping

from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY
from pve_steward.wire.properties import BARE, parse_properties, print_properties

# By the option's name without its number: the keys that spell out its bare value.
BARE_NAMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "mp", "rootfs"), ("file", "volume")),
    **dict.fromkeys(("ipconfig", "numa", "features", "smbios", "cicustom", "audio", "spice_enhancements"), ()),
    **dict.fromkeys(("machine", "vga"), ("type",)),
    **dict.fromkeys(("hostpci", "usb"), ("host",)),
    "agent": ("enabled",),
    "cpu": ("cputype",),
    "dev": ("path",),
    "net": (),
    "rng": ("source",),
    "startup": ("order",),
    "virtiofs": ("dirid",),
    "watchdog": ("model",),
}
NIC_MODEL = re.compile(r"virtio|e1000[\w-]*|i8255\w+|ne2k_\w+|pcnet|rtl8139|vmxnet3")


def is_property_string(option: str) -> bool:
    return _family(option) in BARE_NAMES and option != "numa"


def parse_option(option: str, text: object) -> dict[str, str]:
    """One spelling for what Proxmox takes in several. A VM's `virtio=MAC` becomes `model` and `macaddr`."""
    return {key: str(value) for key, value in _normalised(option, parse_properties(text)).items()}


def merge_option(option: str, text: object, changes: Mapping[str, object]) -> str:
    """None removes a key. Disks and NICs come out in the order in which Proxmox stores them."""
    merged = {**parse_option(option, text), **_normalised(option, changes)}
    kept = {key: value for key, value in merged.items() if value is not None}
    if NIC_KEY.fullmatch(option) or DISK_KEY.fullmatch(option):
        kept = dict(sorted(kept.items(), key=lambda item: (item[0] not in ("name", "mp"), item[0])))
    if NIC_KEY.fullmatch(option) and "model" in kept:
        model, mac = str(kept.pop("model")), kept.pop("macaddr", None)
        kept = ({model: mac} if mac else {BARE: model}) | kept
    elif BARE in kept and (names := BARE_NAMES[_family(option)]) and ("=" in str(kept[BARE]) or option == "startup"):
        kept = {names[0]: kept.pop(BARE)} | kept
    return print_properties(kept)


def _normalised(option: str, properties: Mapping[str, object]) -> dict[str, object]:
    is_nic = NIC_KEY.fullmatch(option)
    named: dict[str, object] = {}
    for key, value in properties.items():
        if is_nic and NIC_MODEL.fullmatch(key):
            named |= {"model": key, "macaddr": value}
        elif is_nic and key == BARE:
            named["model"] = value
        else:
            named[BARE if key in BARE_NAMES[_family(option)] else key] = value
    return named


def _family(option: str) -> str:
    return option.rstrip("0123456789")
