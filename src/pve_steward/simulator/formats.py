"""Proxmox's named string formats, and the parameters that most endpoints share."""

import ipaddress
import re
from collections.abc import Callable

from .errors import ApiError
from .params import FORMATS, integer, string

_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
_DNS_NAME = rf"({_LABEL}\.)*{_LABEL}"
_STORAGE = r"[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]"
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def pattern_format(name: str, pattern: str, complaint: str) -> None:
    """Declares a format. `{}` in the complaint stands for the value."""

    def check(text: str) -> None:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ApiError(complaint.format(text))

    FORMATS[name] = check


def _address_format(
    name: str, parse: Callable[[str], object], what: str, words: str = "", *, with_prefix: bool = False
) -> None:
    def check(text: str) -> None:
        if text in words.split():
            return
        try:
            parse(text)
            has_prefix = "/" in text
            if has_prefix == with_prefix:
                return
        except ValueError:
            pass
        raise ApiError(f"value does not look like a valid {what}")

    FORMATS[name] = check


def parse_size(text: str) -> int:
    unit = text.lstrip("0123456789.")
    return int(float(text.removesuffix(unit)) * _UNITS[unit])


def print_size(size: int) -> str:
    unit = next(unit for unit in reversed(_UNITS) if size % _UNITS[unit] == 0)
    return f"{size // _UNITS[unit]}{unit}"


pattern_format("pve-vmid", r"[1-9][0-9]{2,8}", "value does not look like a valid VM ID")
pattern_format("pve-node", _LABEL, "value does not look like a valid node name")
pattern_format("pve-configid", r"[a-zA-Z][a-zA-Z0-9_-]+", "invalid configuration ID '{}'")
pattern_format("pve-storage-id", _STORAGE, "storage ID '{}' contains illegal characters")
pattern_format("pve-volume-id", rf"{_STORAGE}:.+", "unable to parse volume ID '{}'")
pattern_format("pve-poolid", r"[\w.-]+(/[\w.-]+){0,2}", "pool name '{}' contains invalid characters")
pattern_format("pve-tag", r"[a-zA-Z0-9_][a-zA-Z0-9_+.-]*", "invalid characters in tag")
pattern_format("dns-name", _DNS_NAME, "value does not look like a valid DNS name")
pattern_format("address", rf"{_DNS_NAME}|[0-9a-fA-F:.]+", "value does not look like a valid address")
pattern_format("urlencoded", r"[-%a-zA-Z0-9_.!~*'()]*", "invalid urlencoded string: {}")
pattern_format("disk-size", r"\d+(\.\d+)?[KMGT]?", "value does not look like a valid disk size: {}")
pattern_format("storage-pair", rf"1|{_STORAGE}(:{_STORAGE})?", "storage ID '{}' contains illegal characters")
pattern_format(
    "mac-addr", r"(?i)[a-f0-9][02468ace](:[a-f0-9]{2}){5}", "value does not look like a valid unicast MAC address"
)
_address_format("ipv4", ipaddress.IPv4Address, "IPv4 address")
_address_format("ipv6", ipaddress.IPv6Address, "IPv6 address")
_address_format(
    "pve-ipv4-config", ipaddress.IPv4Interface, "ipv4 network configuration", "dhcp manual", with_prefix=True
)
_address_format(
    "pve-ipv6-config", ipaddress.IPv6Interface, "ipv6 network configuration", "auto dhcp manual", with_prefix=True
)

NODE = string("Name of a node.", format="pve-node")
VMID = integer("ID of a guest.", format="pve-vmid", minimum=100, maximum=999999999)
STORAGE = string("Name of a storage.", format="pve-storage-id")
POOL = string("Name of a pool.", format="pve-poolid")
DIGEST = string("Refuse if the configuration no longer has this digest.", max_length=64)
DELETE = string("Settings to remove.", format="pve-configid-list")
START = integer("Rows to skip.", minimum=0)
LIMIT = integer("Most rows to return.", minimum=0)
