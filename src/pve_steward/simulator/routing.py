"""Declaring endpoints, and finding the one for a request."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from . import api
from .call import Call
from .errors import ApiError, NotSimulated
from .formats import NODE, STORAGE, VMID
from .params import Params, required, string
from .privileges import Permission

Handler = Callable[[Call], Any]

_PATH_PARAMS = {"node": NODE, "vmid": VMID, "storage": STORAGE}
_SPANNING = {"volume", "cidr"}
# Where the simulator has every endpoint that Proxmox has, so that a miss is Proxmox's own 501.
_COMPLETE = re.compile(
    r"/(?!cluster|nodes|storage|access|pools).|.*\s"
    r"|/nodes/[^/]+/(qemu|lxc)/[^/]+/"
    r"(?!agent|cloudinit|firewall|rrd|vnc|term|spice|mtunnel|remote_|monitor|sendkey|dbus|status$|snapshot/[^/]+$)"
)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    about: str
    params: Params
    permission: Permission
    versions: tuple[int, ...]
    returns: str
    tokens: bool
    proxied: bool
    cacheable: bool
    handler: Handler


_DECLARED: list[Route] = []


def route(
    method: str,
    path: str,
    about: str,
    permission: Permission,
    params: Params | None = None,
    *,
    versions: tuple[int, ...] = (8, 9),
    returns: str = "null",
    tokens: bool = True,
    proxied: bool = True,
    cacheable: bool = False,
) -> Callable[[Handler], Handler]:
    """Declares an endpoint; may be stacked.

    Parameters in the path need no declaration. `returns` is a JSON type, or "task" for a UPID. A `proxied` request
    is passed to the node in its path. A `cacheable` answer depends on nothing but the state and the caller.
    """

    def declare(handler: Handler) -> Handler:
        declared = dict(params or {})
        for name in re.findall(r"{(.+?)}", path):
            declared[name] = required(declared.get(name) or _PATH_PARAMS.get(name) or string())
        forwards = proxied and path.startswith("/nodes/{node}")
        _DECLARED.append(
            Route(method, path, about, declared, permission, versions, returns, tokens, forwards, cacheable, handler)
        )
        return handler

    return declare


@cache
def routes(version: int) -> list[Route]:
    """The endpoints of one version, each with that version's parameters."""
    for module in pkgutil.walk_packages(api.__path__, f"{api.__name__}."):
        importlib.import_module(module.name)
    return [
        replace(each, params={name: param for name, param in each.params.items() if version in param.versions})
        for each in _DECLARED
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
