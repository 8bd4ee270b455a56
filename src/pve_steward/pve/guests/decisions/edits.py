"""Turns what a person asks of a guest into config values. No I/O."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from pve_steward.errors import StewardError, invalid, shorten, some
from pve_steward.pve.client.options import is_property_string, merge_option, parse_option
from pve_steward.pve.guests.guest_config import Disk, GuestConfig
from pve_steward.units import UNITS, size_text, typed_size
from pve_steward.wire.numbers import whole
from pve_steward.wire.properties import BARE, parse_properties, split_list
from pve_steward.wire.reader import Json
from pve_steward.wire.secrets import holds_mask

MIB = UNITS["M"]
EXTENT = 4 * MIB  # LVM rounds up to this, and the size in the config must be the one that we expect.
NAME_KEY = {"qemu": "name", "lxc": "hostname"}
LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
PUBLIC_KEY = re.compile(r"(.* )?(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/]+=*( .*)?")
NOT_OPTIONS = re.compile(r"digest|delete|revert|force|skiplock|background_delay|node|vmid|template|archive|restore")


class Edit:
    """Changes to one config, each made on top of those before it. None deletes a key."""

    def __init__(self, kind: str, config: GuestConfig) -> None:
        self.kind = kind
        self.config = config
        self._values: Json = {}

    @property
    def changes(self) -> Json:
        return {key: value for key, value in self._values.items() if not self._is_already(key, value)}

    @property
    def result(self) -> GuestConfig:
        return self.config.with_values(self._values)

    def set(self, **values: Any) -> None:
        """Skips what was not given. Empty text deletes."""
        for key, value in values.items():
            if value == "":
                self._values[key] = None
            elif value is not None:
                self._values[key] = int(value) if isinstance(value, bool) else value

    def merge(self, key: str, properties: Mapping[str, object]) -> None:
        present = self._values.get(key, self.config.get(key))
        self._values[key] = merge_option(key, "" if present is None else present, properties) or None

    def name(self, name: str | None) -> None:
        if name is not None:
            self._values[NAME_KEY[self.kind]] = valid_name(name)

    def memory(self, typed: str | None) -> None:
        if typed is None:
            return
        size, adds = typed_size(typed, "memory")
        mib = size // MIB + (self.config.memory // MIB if adds else 0)
        if mib < 16:
            raise invalid(f"memory {typed} is less than Proxmox's least, 16M.", "Write 512M or 8G.")
        self._values["memory"] = mib

    def tags(self, typed: Sequence[str] | None) -> None:
        if typed is None:
            return
        tags = {tag.lower(): tag for tag in split_list(self.result.get("tags"))}
        for word in split_list(list(typed)):
            if not re.fullmatch(r"[+-]?\w[\w+.-]*", word, re.ASCII):
                raise invalid(f"'{shorten(word, 40)}' cannot be a tag.", "Use letters, digits and _ + . -")
            if word.startswith("-"):
                tags.pop(word[1:].lower(), None)
            else:
                tags.setdefault(word.lstrip("+").lower(), word.lstrip("+"))
        self._values["tags"] = ";".join(tags.values()) or None

    def nic(self, key: str, bridge: str | None, vlan: int | None) -> None:
        if bridge is None and vlan is None:
            return
        changes: dict[str, object] = {"bridge": bridge} if bridge else {}
        if key not in self.result:
            if not bridge:
                raise self._no_nic(key)
            changes |= {"model": "virtio"} if self.kind == "qemu" else {"name": f"eth{key[3:]}", "ip": "dhcp"}
        self.merge(key, changes | ({} if vlan is None else {"tag": vlan or None}))

    def address(self, nic: str, ip: str | None, gateway: str | None) -> None:
        """A container has it in its NIC, a VM in cloud-init."""
        if ip is None and gateway is None:
            return
        if nic not in self.result:
            raise self._no_nic(nic)
        if self.kind == "qemu":
            self._need_cloud_init("ip and gateway")
        key = nic if self.kind == "lxc" else nic.replace("net", "ipconfig")
        self.merge(key, _address_properties(ip, gateway))
        properties = parse_properties(self.result.get(key, ""))
        for route, own in (("gw", "ip"), ("gw6", "ip6")):
            if gateway and route in properties and "/" not in properties.get(own, ""):
                raise invalid("A gateway needs a static address of its own family.", "Give `ip` as 192.0.2.5/24.")

    def login(self, user: str | None, password: str | None, ssh_keys: str | None) -> None:
        if user is None and password is None and ssh_keys is None:
            return
        if self.kind == "lxc":
            message = "Proxmox sets a container's password and keys only when it is created, and only root's."
            raise StewardError("unsupported", message, "Change them inside it.", "no")
        if user and not user.isascii():
            raise invalid("Proxmox garbles a cloud-init user's name outside ASCII.", "Write it in ASCII.")
        self._need_cloud_init("user, password and ssh_keys")
        self.set(ciuser=user, cipassword=password, sshkeys=ssh_keys and quote(public_keys(ssh_keys), safe=""))

    def iso(self, volume: str | None) -> None:
        """Into the CD drive, which is added if there is none. None ejects."""
        drives = [disk.key for disk in self.result.disks if disk.is_cdrom and not disk.is_cloud_init]
        if drives or volume:
            key = drives[0] if drives else free_key(self.result, ["ide2", "ide0", "ide3", "ide1"])
            changes: dict[str, object] = {BARE: volume or "none", "media": "cdrom"}
            is_inserted = parse_option(key, self.result.get(key, "")).get(BARE) == volume
            self.merge(key, changes if is_inserted else changes | {"size": None})

    def boot_order(self, typed: Sequence[str] | None) -> None:
        if typed is None:
            return
        devices = [key for key in self.result if re.fullmatch(r"(ide|sata|scsi|virtio|net|hostpci|usb)\d+", key)]
        order = [word.lower() for word in split_list(list(typed))]
        if not order or any(word not in devices for word in order):
            raise invalid(f"It cannot boot from '{some(order)}'.", f"Order some of {some(sorted(devices), 20)}.")
        self._values["boot"] = f"order={';'.join(order)}"

    def options(self, options: Mapping[str, Any] | None) -> None:
        for key, value in (options or {}).items():
            if NOT_OPTIONS.fullmatch(key) or not re.fullmatch(r"[a-z][a-z0-9_-]*", key):
                raise invalid(f"'{shorten(key, 40)}' cannot be set through `options`.", "Give keys as in get_guest.")
            if isinstance(value, list) or (isinstance(value, dict) and not is_property_string(key)):
                raise invalid(f"options.{key} takes one plain value.", "Give text or a number.")
            if re.fullmatch(r"-?[0-9]{21,}", str(value)):
                raise invalid(f"options.{key} is too large a number.", "Give at most 20 digits.")
            if value == "":
                continue  # A blank unsets nothing.
            if value is None:
                self._values[key] = None
            elif is_property_string(key):
                plain = int(value) if isinstance(value, bool) else value
                self.merge(key, value if isinstance(value, dict) else parse_properties(plain))
            elif key == "sshkeys" and " " in str(value):
                self.login(None, None, value)
            else:
                self.set(**{key: value})

    def check(self) -> None:
        """Refuses what is wrong only once all changes are taken together."""
        changes = self.changes
        if masked := [key for key, value in self._values.items() if holds_mask(value)]:
            raise invalid(f"{some(masked)} holds a masked secret.", "Give the real value, or leave it out.")
        balloon = whole(self.result.get("balloon"))
        if "memory" in changes and balloon and balloon * MIB > self.result.memory:
            raise invalid(f"Its balloon minimum, {balloon} MiB, is above that memory.", "Lower options.balloon too.")

    def _is_already(self, key: str, value: Any) -> bool:
        old = self.config.get(key)
        if old is None or value is None:
            return old is value or (key in ("onboot", "protection") and value == 0)
        if is_property_string(key):
            return parse_option(key, old) == parse_option(key, value)
        return str(old).strip() == str(value).strip()

    def _no_nic(self, key: str) -> StewardError:
        return invalid(f"It has no {key}.", "Name another `nic`, or give `bridge` in configure_guest to add it.")

    def _need_cloud_init(self, what: str) -> None:
        if not any(disk.is_cloud_init for disk in self.result.disks):
            raise invalid(
                f"{what} reach a VM through cloud-init, and this one has no cloud-init drive.",
                'Set them inside it. If it runs cloud-init, add a drive: options={"ide0": "STORAGE:cloudinit"}.',
            )


def valid_name(typed: str) -> str:
    name = typed.strip()
    if len(name) > 255 or not re.fullmatch(rf"{LABEL}(?:\.{LABEL})*", name):
        usable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:63].strip("-") or "guest-1"
        raise invalid(f"'{shorten(name, 60)}' cannot name a guest: it must be a DNS name.", f"Try {usable}.")
    return name


def public_keys(typed: str) -> str:
    lines = [line.strip() for line in typed.splitlines() if line.strip()]
    # The text is not echoed, as it may be a private key.
    if not lines or not all(PUBLIC_KEY.fullmatch(line) for line in lines):
        raise invalid("ssh_keys is not a list of public keys.", "Give each on a line: ssh-ed25519 AAAA... comment")
    return "\n".join(lines)


def free_key(config: GuestConfig, keys: Sequence[str]) -> str:
    for key in keys:
        if key not in config:
            return key
    raise invalid(f"All of {keys[0]} to {keys[-1]} are taken.", "Detach something first.")


def disk_size(typed: str, disk: Disk | None = None) -> int:
    """The size that a disk is to have, which is never less than it has."""
    size, adds = typed_size(typed, "size")
    old = disk.size if disk else 0
    if adds and not old:
        raise invalid(f"There is no known size to add {typed} to.", "Give the whole size, such as 32G.")
    size += old if adds and old else 0
    if disk and old and size < old:
        message = f"{disk.key} has {size_text(old)}, and cannot shrink to {size_text(size)}."
        raise invalid(message, f"To add that much, write +{typed.strip()}.")
    if not size:
        raise invalid("A disk cannot be empty.", "Write a size such as 8G.")
    if size == old:
        return size
    whole_extents = (size + EXTENT - 1) // EXTENT
    return whole_extents * EXTENT


def allocation(storage: str, size: int) -> str:
    """How Proxmox is asked for a new volume: in GiB."""
    return f"{storage}:{size / UNITS['G']:.8f}".rstrip("0").rstrip(".")


def _address_properties(ip: str | None, gateway: str | None) -> dict[str, object]:
    properties: dict[str, object] = {}
    try:
        if ip is not None and ip.strip().lower() == "dhcp":
            properties = {"ip": "dhcp", "gw": None}
        elif ip is not None:
            if not ip.strip().partition("/")[1]:
                raise ValueError(f"'{ip}' lacks its prefix length")
            address = ipaddress.ip_interface(ip.strip())
            properties = {"ip" if address.version == 4 else "ip6": address.with_prefixlen}
        if gateway:
            router = ipaddress.ip_address(gateway.strip())
            properties["gw" if router.version == 4 else "gw6"] = str(router)
        elif gateway == "":
            properties["gw"] = None
    except ValueError as error:
        raise invalid(f"{shorten(str(error))}.", "Write ip as dhcp or 192.0.2.5/24, gateway as 192.0.2.1.") from None
    return properties
