"""The `pveum` lines that give our token one more privilege, and take none away.

In Proxmox an ACL entry replaces the roles that its holder inherits, from paths above or from groups. So the lines that
add an entry must repeat those.
"""

import asyncio
import hashlib
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct

from pve_steward.errors import invalid, not_found
from pve_steward.pve.access.reads import read_rights
from pve_steward.wire.properties import split_list
from pve_steward.wire.reader import Reader

NEED = re.compile(r"(?P<name>[A-Za-z][\w.]*) +(?=/)(?P<path>(?:/[\w.-]+)*)(?:/|(?P<below>/\*))?", re.ASCII)
READS_ONLY = re.compile(r".*\.Audit|Sys\.Syslog")
# With one of these, a token can raise its own rights or take over a user.
CONTROLS_ACCESS = re.compile(r"(Permissions\.Modify|User\.Modify|Realm\.\w+) .*|Sys\.Modify /access")

Roles = dict[str, bool]
"""Each with whether it propagates."""


@dataclass(frozen=True)
class Need:
    name: str
    """A privilege or a role."""
    path: str
    propagate: bool


class _Entry(Struct):
    path: str
    ugid: str
    roleid: str
    propagate: bool = True


class _Group(Struct):
    groupid: str
    users: str = ""


class _Role(Struct):
    roleid: str
    privs: str = ""


class Acl:
    """The cluster's whole access control list. Roles from pools are left out: no entry replaces them."""

    def __init__(self, entries: list[_Entry], groups: list[_Group]) -> None:
        self._groups = groups
        self._by_path: dict[str, list[_Entry]] = defaultdict(list)
        for entry in entries:
            self._by_path[entry.path].append(entry)

    def roles(self, holder: str, path: str) -> Roles:
        """The deepest path with an entry decides, and there a user's own entries beat those of its groups."""
        groups = {group.groupid for group in self._groups if holder in split_list(group.users)}
        level = path
        while True:
            entries = [entry for entry in self._by_path[level] if entry.propagate or level == path]
            own = [entry for entry in entries if entry.ugid == holder]
            deciding = own or [entry for entry in entries if entry.ugid in groups]
            if deciding or level == "/":
                return {entry.roleid: entry.propagate for entry in sorted(deciding, key=lambda entry: entry.propagate)}
            level = level.rpartition("/")[0] or "/"

    def lines_to_keep(self, holder: str, path: str, *, propagate: bool) -> list[str]:
        """Repeats the roles that a new entry on `path` would replace."""
        own = {entry.roleid: entry.propagate for entry in self._by_path[path] if entry.ugid == holder}
        kept = {} if own else self.roles(holder, path)
        if propagate and not any(own.values()):
            kept |= self.roles(holder, _below(path))
        return _entry_lines(holder, path, kept)


def parse_need(text: str) -> Need:
    found = NEED.fullmatch(text.strip())
    if not found:
        raise invalid("`grant` is no privilege with a path.", 'Write it as "VM.Backup /vms/100" or "VM.Backup /vms/*".')
    return Need(found["name"], found["path"] or "/", propagate=bool(found["below"]))


def holders_of(principal: str) -> list[str]:
    """A privilege-separated token has only the rights that both it and its user hold. Root holds all."""
    user = principal.partition("!")[0]
    return [holder for holder in dict.fromkeys([user, principal]) if holder != "root@pam"]


async def read_acl(api: Reader) -> Acl | None:
    """None if Proxmox would silently leave out entries or groups."""
    rights = await read_rights(api)
    if not rights.has("/access", "Sys.Audit") or not rights.has_everywhere("/access/groups", "Sys.Audit"):
        return None
    # A path on which the token has no rights at all is missing from `rights`, so Proxmox is asked for this one.
    if "Sys.Audit" not in await _held_on(api, "/access"):
        return None
    return Acl(*await asyncio.gather(api.rows("/access/acl", _Entry), api.rows("/access/groups", _Group)))


async def lines_to_grant(api: Reader, need: Need) -> list[str]:
    """For a root shell on a node. Lines that start with # are advice."""
    acl, rows = await asyncio.gather(read_acl(api), api.rows("/access/roles", _Role))
    privileges_of = {row.roleid: set(split_list(row.privs)) for row in rows}
    role, wanted = _role_for(need, privileges_of)
    if acl:
        lines = [
            line for holder in holders_of(api.principal) for line in _by_roles(acl, holder, need, role, privileges_of)
        ]
    else:
        lines = await _by_own_rights(api, need, role, privileges_of)
    if not lines:
        overridden = "An entry on a deeper path may override it: see `pveum acl list`."
        return [f"# {api.principal} has {need.name} on {need.path} already. {overridden}"]
    if role not in privileges_of and any(line.startswith("pveum") for line in lines):
        lines.insert(0, _role_line(role, wanted))
    if any(CONTROLS_ACCESS.fullmatch(f"{privilege} {need.path}") for privilege in wanted):
        lines.insert(0, f"# With {need.name} there, whoever has this token can give it more rights.")
    return lines


def _role_for(need: Need, privileges_of: dict[str, set[str]]) -> tuple[str, set[str]]:
    """A privilege gets a role of its own, since each of Proxmox's roles holds more."""
    if need.name in privileges_of:
        role, wanted = need.name, privileges_of[need.name]
    elif need.name in (known := set().union(*privileges_of.values())):
        role, wanted = "Steward" + need.name.replace(".", ""), {need.name}
        if privileges_of.get(role, wanted) != wanted:
            role += f"-{_digest(wanted)}"
    else:
        raise not_found("privilege or role", need.name, [*known, *privileges_of], "Give the one that the error named.")
    if need.path == "/" and need.propagate and not all(map(READS_ONLY.fullmatch, wanted)):
        raise invalid(f"On /* {need.name} would reach everything, users and roles too.", "Give a narrower path.")
    return role, wanted


def _by_roles(acl: Acl, holder: str, need: Need, role: str, privileges_of: dict[str, set[str]]) -> list[str]:
    paths = [need.path, _below(need.path)] if need.propagate else [need.path]
    roles_on_each = [acl.roles(holder, path) for path in paths]
    if any("NoAccess" in roles for roles in roles_on_each):
        where = f"{'on' if 'NoAccess' in roles_on_each[0] else 'below'} {need.path}"
        return [f"# {holder} has NoAccess {where}, which no role overrides. `pveum acl list` shows that entry."]
    wanted = privileges_of.get(need.name, {need.name})
    held_on_each = [set().union(*(privileges_of.get(name, ()) for name in roles)) for roles in roles_on_each]
    if all(wanted <= held for held in held_on_each):
        return []
    here, below = held_on_each[0], held_on_each[-1]
    propagate = need.propagate and not wanted <= below
    if propagate and (extra := below - here - wanted):
        return [_would_widen(holder, need, extra)]
    kept = acl.lines_to_keep(holder, need.path, propagate=propagate)
    return [*kept, *_entry_lines(holder, need.path, {role: propagate})]


def _would_widen(holder: str, need: Need, extra: set[str]) -> str:
    """An entry that repeats the roles below a path also holds on that path itself."""
    return (
        f"# One entry for all below {need.path} would also give {holder} {', '.join(sorted(extra))} on {need.path} "
        f'itself. Ask for each path instead, as in grant="{need.name} {need.path.rstrip("/")}/NAME".'
    )


async def _by_own_rights(api: Reader, need: Need, role: str, privileges_of: dict[str, set[str]]) -> list[str]:
    """Without the ACL only our own privileges are known, so a new role keeps those."""
    here, below = await asyncio.gather(_held_on(api, need.path), _held_on(api, _below(need.path)))
    wanted = privileges_of.get(need.name, {need.name})
    if wanted <= here and (wanted <= below or not need.propagate):
        return []
    user, is_token, _ = api.principal.partition("!")
    reaches_below = need.propagate and not wanted <= below
    if reaches_below and (extra := below - here - wanted):
        return [_would_widen(api.principal, need, extra)]
    if not reaches_below and not below <= here:
        below = set()  # An entry that does not propagate replaces nothing there.
    lines, entries = [], {role: reaches_below}
    # A token is in no group, so on / it inherits nothing.
    if need.path != "/" or not is_token:
        for kept, propagate in ((below, True), (here - below, False)):
            if kept:
                name = f"StewardKept-{_digest(kept)}"
                entries[name] = propagate
                lines += [] if name in privileges_of else [_role_line(name, kept)]
    lines += _entry_lines(api.principal, need.path, entries)
    if is_token and user != "root@pam":
        [line] = _entry_lines(user, need.path, {role: need.propagate})
        lines += [
            f"# The token's user needs it too. If `pveum user permissions {shlex.quote(user)} --path {need.path}` lacks"
            " it, run the next line. Add to --roles those that the user inherits there, or it loses them.",
            f"# {line}",
        ]
    return lines


async def _held_on(api: Reader, path: str) -> set[str]:
    answer = await api.get("/access/permissions", dict[str, dict[str, bool]], {"path": path})
    return set(answer.get(path, ()))


def _below(path: str) -> str:
    """A path that has no entries of its own, and so shows what propagates."""
    return f"{path.rstrip('/')}/-"


def _entry_lines(holder: str, path: str, roles: Roles) -> list[str]:
    option = "--tokens" if "!" in holder else "--users"
    lines = []
    for propagate in (True, False):
        if names := ",".join(sorted(name for name, flag in roles.items() if flag == propagate)):
            words = ["pveum", "acl", "modify", path, "--roles", names, option, holder]
            lines.append(shlex.join(words if propagate else [*words, "--propagate", "0"]))
    return lines


def _role_line(role: str, privileges: Iterable[str]) -> str:
    return shlex.join(["pveum", "role", "add", role, "--privs", ",".join(sorted(privileges))])


def _digest(privileges: Iterable[str]) -> str:
    return hashlib.sha256(",".join(sorted(privileges)).encode()).hexdigest()[:8]
