"""API paths. They are plain, unescaped text everywhere but in `escape`."""

import re
from urllib.parse import quote, unquote

from pve_steward.errors import invalid, shorten

FORBIDDEN = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def api_path(*segments: object, tail: str = "") -> str:
    """Joins values into a path. Only `tail`, a volume ID or a CIDR, may hold slashes.

    Proxmox decodes a path before it routes it, so escaping cannot keep a slash inside a value: it is refused.
    """
    parts = [str(segment) for segment in segments] + (tail.split("/") if tail else [])
    for part in parts:
        if part in ("", ".", "..") or "/" in part or FORBIDDEN.search(part):
            raise invalid(f"{shorten(part, 80)!r} cannot be part of an API path.", "Give the plain name.")
    return "/" + "/".join(parts)


def normalise(typed: str) -> str:
    """A path that a caller typed, as Proxmox will route it. Policy judges this form, and only this form is sent."""
    if "?" in typed or "#" in typed:
        raise invalid("The path holds a query or a fragment.", "Pass parameters in `params`.")
    path = unquote(typed.strip())
    if re.search(r"%[0-9A-Fa-f]{2}|[?#\\]", path):
        raise invalid("The path is escaped twice, or hides a query.", "Give the path unescaped.")
    if re.search(r"[{}]", path):
        raise invalid(f"The path {shorten(path)} still holds a placeholder.", "Put the real value in its place.")
    segments = [segment for segment in path.split("/") if segment]
    return api_path(*(segments[2:] if segments[:2] == ["api2", "json"] else segments))


def escape(path: str) -> str:
    return quote(path, safe="/")


def node_of(path: str) -> str | None:
    segments = path.split("/", 3)
    return segments[2] if len(segments) > 2 and segments[1] == "nodes" else None
