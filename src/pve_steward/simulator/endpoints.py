"""Declaring endpoints."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .call import Call
from .formats import NODE, STORAGE, VMID
from .params import Params, required, string
from .privileges import Permission

Handler = Callable[[Call], Any]

_PATH_PARAMS = {"node": NODE, "vmid": VMID, "storage": STORAGE}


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


DECLARED: list[Route] = []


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
        DECLARED.append(
            Route(method, path, about, declared, permission, versions, returns, tokens, forwards, cacheable, handler)
        )
        return handler

    return declare
