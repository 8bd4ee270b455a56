"""Proxmox filters its lists silently, so one proves that nothing uses an object only if the token is shown all."""

from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.review.shared_settings import SharedWrite


class Acl(Struct):
    path: str
    roleid: str
    type: str
    """`user`, `group` or `token`."""
    ugid: str


async def read_all_acls(write: SharedWrite) -> list[Acl]:
    # Proxmox lists each top-level path on which the token has any right, so an omitted one inherits nothing.
    if "Sys.Audit" not in (await _rights(write)).by_path.get("/access", {}):
        raise _lacks("Sys.Audit", "/access")
    return await write.read("/access/acl", list[Acl])


async def require_sight_of(write: SharedWrite, root: str, privilege: str) -> None:
    """The token's rights omit a path on which it has none, so an ACL on such a path is an exception."""
    rights = await _rights(write)
    below = [acl for acl in await read_all_acls(write) if acl.path.startswith(f"{root}/")]
    has_exception = root not in rights.by_path or any(acl.path not in rights.by_path for acl in below)
    if has_exception or not rights.has_everywhere(root, privilege):
        raise _lacks(privilege, root)


def _lacks(privilege: str, root: str) -> StewardError:
    message = f"That takes {privilege} on all of {root}, which the token lacks."
    return StewardError("out_of_scope", message, "Grant it without exceptions, or use Proxmox's web interface.", "no")


async def _rights(write: SharedWrite) -> Rights:
    return Rights(await write.read("/access/permissions", dict[str, dict[str, bool]]))
