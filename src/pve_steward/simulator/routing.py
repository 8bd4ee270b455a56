"""Finding the endpoint for a request."""

import importlib
import pkgutil
import re
from dataclasses import replace
from functools import cache

from . import api
from .endpoints import DECLARED, Route
from .errors import ApiError, NotSimulated

_SPANNING = {"volume", "cidr"}
# Where the simulator has every endpoint that Proxmox has, so that a miss is Proxmox's own 501.
_COMPLETE = re.compile(
    r"/(?!cluster|nodes|storage|access|pools).|.*\s"
    r"|/nodes/[^/]+/(qemu|lxc)/[^/]+/"
    r"(?!agent|cloudinit|firewall|rrd|vnc|term|spice|mtunnel|remote_|monitor|sendkey|dbus|status$|snapshot/[^/]+$)"
)


@cache
def routes(version: int) -> list[Route]:
    """The endpoints of one version, each with that version's parameters."""
    for module in pkgutil.walk_packages(api.__path__, f"{api.__name__}."):
        importlib.import_module(module.name)
    return [
        replace(each, params={name: param for name, param in each.params.items() if version in param.versions})
        for each in DECLARED
        if version in each.versions
    ]


def find_route(version: int, method: str, path: str) -> tuple[Route, dict[str, str]]:
    if found := _match(version, method, path):
        return found
    if _COMPLETE.match(path) or _match(8 if version == 9 else 9, method, path):
        raise ApiError(f"Method '{method} {path}' not implemented", 501)
    raise NotSimulated(f"{method} {path}")


def _match(version: int, method: str, path: str) -> tuple[Route, dict[str, str]] | None:
    for pattern, candidate in _patterns(version, method):
        if match := pattern.fullmatch(path):
            return candidate, match.groupdict()
    return None


@cache
def _patterns(version: int, method: str) -> list[tuple[re.Pattern[str], Route]]:
    def group(match: re.Match[str]) -> str:
        return rf"(?P<{match[1]}>\S+)" if match[1] in _SPANNING else rf"(?P<{match[1]}>[^/\s]+)"

    # "{" sorts after letters, so a fixed segment is tried before a parameter in its place.
    ordered = sorted((each for each in routes(version) if each.method == method), key=lambda each: each.path)
    return [(re.compile(re.sub(r"{(.+?)}", group, each.path), re.ASCII), each) for each in ordered]
