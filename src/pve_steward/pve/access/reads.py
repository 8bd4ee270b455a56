"""What Proxmox lets our token do. Its lists are filtered silently, so an empty one proves nothing without this."""

import asyncio
from dataclasses import dataclass, field

from msgspec import Struct

from pve_steward.wire.reader import Reader


class _Acl(Struct):
    path: str
    roleid: str


@dataclass(frozen=True)
class Rights:
    by_path: dict[str, dict[str, bool]]
    """Privileges by path. The flag says whether one propagates; it is granted either way."""
    _everywhere: dict[tuple[str, str], bool] = field(default_factory=dict)

    def has(self, path: str, privilege: str) -> bool:
        if path in self.by_path:
            return privilege in self.by_path[path]
        while path != "/":
            path = path.rpartition("/")[0] or "/"
            if path in self.by_path:
                return self.by_path[path].get(privilege, False)
        return False

    def has_everywhere(self, root: str, privilege: str) -> bool:
        """On everything below a path such as `/vms`, with no exception."""
        if (root, privilege) not in self._everywhere:
            below = (held for path, held in self.by_path.items() if path.startswith(f"{root}/"))
            self._everywhere[root, privilege] = self.has(f"{root}/*", privilege) and all(
                privilege in held for held in below
            )
        return self._everywhere[root, privilege]

    def has_anywhere(self, privilege: str) -> bool:
        return any(privilege in privileges for privileges in self.by_path.values())


async def read_rights(api: Reader) -> Rights:
    return Rights(await api.get("/access/permissions", dict[str, dict[str, bool]]))


async def read_rights_on(api: Reader, path: str) -> Rights:
    """Far smaller than all rights, which name each member of each pool. It shows no exception below the path."""
    return Rights(await api.get("/access/permissions", dict[str, dict[str, bool]], {"path": path}))


async def no_guest_is_hidden(api: Reader) -> bool:
    """Proxmox lists no path on which the token has no rights. So an ACL on a path that is not listed may hide a guest.

    Only a token with Sys.Audit on /access is shown the ACLs.
    """
    rights, acls = await asyncio.gather(read_rights(api), api.rows("/access/acl", _Acl))
    omitted = (acl for acl in acls if acl.path not in rights.by_path)
    return rights.has_everywhere("/vms", "VM.Audit") and not any(map(_may_hide_a_guest, omitted))


def _may_hide_a_guest(acl: _Acl) -> bool:
    return acl.path.startswith("/vms/") or (acl.path.startswith("/pool/") and acl.roleid == "NoAccess")
