"""Endpoints of VMs and containers."""

from collections.abc import Callable

from ...endpoints import Handler, route
from ...params import Params, boolean
from ...privileges import Permission, needs

SKIPLOCK = {"skiplock": boolean("Ignore the guest's lock; root@pam only.")}


def guest_route(
    method: str,
    suffix: str,
    about: str,
    privileges: str,
    params: Params | None = None,
    *,
    qemu: Params | None = None,
    lxc: Params | None = None,
    kinds: tuple[str, ...] = ("qemu", "lxc"),
    returns: str = "task",
) -> Callable[[Handler], Handler]:
    """Declares an endpoint below each kind of guest. Any one of `privileges` on the guest opens it."""
    permission: Permission = needs("/vms/{vmid}", *privileges.split(), any_of=True) if privileges else "all"

    def declare(handler: Handler) -> Handler:
        for kind in kinds:
            declared = {**(params or {}), **((qemu if kind == "qemu" else lxc) or {})}
            text = about.format(guest="VM" if kind == "qemu" else "container")
            route(method, f"/nodes/{{node}}/{kind}/{{vmid}}{suffix}", text, permission, declared, returns=returns)(
                handler
            )
        return handler

    return declare
