"""Whom a change of access reaches: the guests under each path on which it gives or takes rights."""

import re
from collections.abc import Collection, Iterable

from msgspec import Struct

from pve_steward.pve.access.visibility import read_all_acls, require_sight_of
from pve_steward.pve.review.shared_settings import CannotTell, SharedWrite
from pve_steward.pve.storage.definition_reach import guests_using_storage
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import split_list


class _User(Struct):
    groups: list[str] | str = ""


class _Member(Struct):
    vmid: int | None = None
    storage: str | None = None


class _Pool(Struct):
    members: list[_Member]


async def guests_under_acl(write: SharedWrite) -> set[int]:
    return await _guests_under(write, [write.text("path")])


async def guests_under_role(write: SharedWrite) -> set[int]:
    acls = await read_all_acls(write)
    return await _guests_under(write, (acl.path for acl in acls if acl.roleid == write.text("roleid")))


async def guests_under_group(write: SharedWrite) -> set[int]:
    """A new group or user inherits the ACLs that still carry its name."""
    return await _guests_under(write, await _paths_granted(write, "group", [write.text("groupid")]))


async def guests_under_user(write: SharedWrite) -> set[int]:
    """By the user's own ACLs and those of their groups, present and new. A token has no more rights than its user."""
    userid = write.text("userid")
    # Root has every right without an ACL, and a password in the realm pam is that of an account on the host.
    sets_host_password = userid.lower().endswith("@pam") and "password" in write.values
    if userid.lower() == "root@pam" or sets_host_password:
        raise CannotTell
    paths = await _paths_granted(write, "user", [userid])
    user = await write.read(api_path("access", "users", userid), _User, if_missing=_User())
    groups = split_list(user.groups) + split_list(write.values.get("groups"))
    return await _guests_under(write, paths + await _paths_granted(write, "group", groups))


async def _paths_granted(write: SharedWrite, kind: str, names: Collection[str]) -> list[str]:
    """A realm may ignore the case of names."""
    wanted = {name.lower() for name in names}
    return [acl.path for acl in await read_all_acls(write) if acl.type == kind and acl.ugid.lower() in wanted]


async def _guests_under(write: SharedWrite, paths: Iterable[str]) -> set[int]:
    guests: set[int] = set()
    for path in sorted(set(paths)):
        match [part for part in path.split("/") if part]:
            case [] | ["vms"] | ["pool"] if write.protected:
                return write.everyone()
            case ["vms", vmid] if re.fullmatch("[0-9]{1,9}", vmid):
                guests.add(int(vmid))
            case ["pool", first, *rest]:
                guests |= await _guests_under_pool(write, "/".join([first, *rest]))
            case ["storage", name]:
                guests |= await guests_using_storage(write, name)
            case _:
                raise CannotTell  # Rights on nodes, networks, mappings or access itself lead to any guest.
    return guests


async def _guests_under_pool(write: SharedWrite, name: str) -> set[int]:
    """Rights on a pool hold for the pools inside it, and for their storages as for their guests."""
    await require_sight_of(write, "/pool", "Pool.Audit")
    guests: set[int] = set()
    for poolid in write.scoped.whole.pools:
        if poolid != name and not poolid.startswith(f"{name}/"):
            continue
        for pool in await write.read("/pools", list[_Pool], poolid=poolid):
            guests |= {member.vmid for member in pool.members if member.vmid}
            for storage in {member.storage for member in pool.members if member.storage}:
                guests |= await guests_using_storage(write, storage)
    return guests
