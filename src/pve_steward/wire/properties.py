"""Property strings such as `local-lvm:vm-100-disk-0,iothread=1,size=32G`; and lists and flags."""

import re
from collections.abc import Mapping
from typing import Any

from pve_steward.errors import invalid, shorten
from pve_steward.wire.paths import FORBIDDEN

BARE = ""
"""The key under which the one value without a name is kept."""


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


def split_list(text: object) -> list[str]:
    """Proxmox separates tags and other lists with commas, semicolons or spaces."""
    if text is None:
        return []
    items = text if isinstance(text, list) else [text]
    return [word for item in items for word in re.split(r"[\s,;\0]+", str(item)) if word]


def is_set(value: Any) -> bool:
    """For a flag that adds danger: anything but a clear no."""
    return value is not None and str(value).lower() not in ("0", "false")
