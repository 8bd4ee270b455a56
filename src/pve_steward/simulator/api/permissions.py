"""Roles, ACLs, and the privileges that follow from them."""

import itertools
import re
from typing import Any

from ..call import Call
from ..editing import locked
from ..endpoints import route
from ..errors import ApiError, bad_param, bad_params
from ..formats import pattern_format
from ..params import boolean, split_list, string
from ..privileges import Rights, needs
from ..state.access import Acl, builtin_roles

pattern_format("pve-roleid", r"[A-Za-z0-9._-]+", "role name '{}' contains invalid characters")
pattern_format("pve-groupid", r"[A-Za-z0-9._-]+", "group name '{}' contains invalid characters")
pattern_format("pve-userid", r"[^\s:/!]+@[A-Za-z][\w.-]+", "value '{}' does not look like a valid user name")
pattern_format("pve-tokenid", r"[^\s:/!]+@[\w.-]+![A-Za-z][\w.-]+", "value '{}' does not look like a valid token ID")

_TOP_PATHS = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"]
_ACL_PATH = re.compile(r"/|/(access|nodes|pool|sdn|storage|mapping)(/[\w.-]+)*|/vms(/[1-9]\d{2,})?")
_ALLOCATES = {"storage": "Datastore.Allocate", "vms": "VM.Allocate", "pool": "Pool.Allocate"}
_MODIFY = needs("/access", "Sys.Modify")
_ROLE = {"roleid": string("Name of a role.", format="pve-roleid", required=True)}
_PRIVILEGES = {"privs": string("Privileges, separated by commas.")}


def _granting(path: str) -> list[str]:
    """The privileges of which one lets a caller edit the ACLs of a path."""
    area, _, member = path.strip("/").partition("/")
    return ["Permissions.Modify", *([_ALLOCATES[area]] if member and area in _ALLOCATES else [])]


@route(
    "GET",
    "/access/permissions",
    "Show the effective privileges of a user or token, by path.",
    "all",
    {"userid": string("A user or token; by default the caller."), "path": string("Only this path.")},
    returns="object",
)
def permissions(call: Call) -> dict[str, dict[str, int]]:
    access, who = call.sim.access, call.get("userid", call.user)
    if call.user not in (who, who.partition("!")[0]):
        call.rights.require("/access", "Sys.Audit")
    rights = Rights(access, who)
    if path := call.get("path"):
        return {path: rights.on(path)}
    paths = [*_TOP_PATHS, *(acl.path for acl in access.acls)]
    for pool in access.pools.values():
        paths += [*(f"/vms/{vmid}" for vmid in pool.vms), *(f"/storage/{name}" for name in pool.storages)]
    return {path: held for path in paths if (held := rights.on(path))}


@route("GET", "/access/acl", "List who has which role where.", "all", returns="array")
def acls(call: Call) -> list[dict[str, Any]]:
    return [
        {"path": acl.path, "type": acl.type, "ugid": acl.ugid, "roleid": acl.role, "propagate": int(acl.propagate)}
        for acl in call.sim.access.acls
        if call.rights.has("/access", "Sys.Audit") or call.rights.has(acl.path, *_granting(acl.path), any_of=True)
    ]


@route(
    "PUT",
    "/access/acl",
    "Grant or revoke roles on a path.",
    "all",
    {
        "path": string("Where the roles apply, such as /vms/100.", required=True),
        "roles": string("Roles.", format="pve-roleid-list", required=True),
        "users": string("Users.", format="pve-userid-list"),
        "groups": string("Groups.", format="pve-groupid-list"),
        "tokens": string("API tokens.", format="pve-tokenid-list"),
        "propagate": boolean("Apply below the path too; on by default."),
        "delete": boolean("Revoke instead of granting."),
    },
)
def update_acl(call: Call) -> None:
    access, path = call.sim.access, "/" + "/".join(filter(None, call["path"].split("/")))
    call.rights.require(path, *_granting(path), any_of=True)
    roles, users, groups, tokens = (split_list(call.get(key)) for key in ("roles", "users", "groups", "tokens"))
    if not (users or groups or tokens):
        complaint = "either 'users', 'groups' or 'tokens' is required."
        raise bad_params(dict.fromkeys(("users", "groups", "tokens"), complaint))
    if not call.get("delete") and not _ACL_PATH.fullmatch(path):
        raise bad_param("path", f"invalid ACL path '{call['path']}'")
    with locked(call, "user_cfg", "ACL update failed"):
        for label, names, known in (
            ("role", roles, access.roles),
            ("group", groups, access.groups),
            ("user", users, access.users),
        ):
            for name in names:
                if name not in known:
                    raise ApiError(f"{label} '{name}' does not exist")
        for token in tokens:
            if token not in access.tokens:
                raise ApiError("no such token '{1}' for user '{0}'".format(*token.split("!")))
        for role in roles:
            if not call.rights.has(path, "Permissions.Modify") and not call.rights.has(path, *access.roles[role]):
                cure = "requires 'Permissions.Modify' or superset of privileges."
                raise bad_param("role", f"Cannot add/remove role '{role}' - {cure}")
    named = list(itertools.product([*users, *groups, *tokens], roles))
    access.acls[:] = [acl for acl in access.acls if acl.path != path or (acl.ugid, acl.role) not in named]
    if not call.get("delete"):
        access.acls += [Acl(path, who, role, bool(call.get("propagate", 1))) for who, role in named]


def _role(call: Call) -> set[str]:
    if call["roleid"] not in call.sim.access.roles:
        raise ApiError(f"role '{call['roleid']}' does not exist")
    return call.sim.access.roles[call["roleid"]]


def _privileges(call: Call) -> set[str]:
    wanted = set(split_list(call.get("privs")))
    if unknown := wanted - call.sim.access.roles["Administrator"]:
        raise bad_param("privs", f"invalid format - invalid privilege '{min(unknown)}'\n")
    return wanted


def _check_custom(call: Call, verb: str) -> None:
    if call["roleid"] in builtin_roles(call.sim.version):
        raise ApiError(f"auto-generated role '{call['roleid']}' cannot be {verb}")


@route("GET", "/access/roles", "List roles and their privileges.", "all", returns="array")
def roles(call: Call) -> list[dict[str, Any]]:
    builtin = builtin_roles(call.sim.version)
    return [
        {"roleid": name, "privs": ",".join(sorted(privileges)), "special": int(name in builtin)}
        for name, privileges in call.sim.access.roles.items()
    ]


@route("GET", "/access/roles/{roleid}", "Show a role's privileges.", "all", _ROLE, returns="object")
def role(call: Call) -> dict[str, int]:
    return dict.fromkeys(sorted(_role(call)), 1)


@route("POST", "/access/roles", "Create a role.", _MODIFY, _ROLE | _PRIVILEGES)
def create_role(call: Call) -> None:
    name, privileges = call["roleid"], _privileges(call)
    if name.upper().startswith("PVE"):
        raise bad_param("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
    with locked(call, "user_cfg", "create role failed"):
        if name in call.sim.access.roles:
            raise ApiError(f"role '{name}' already exists")
        call.sim.access.roles[name] = privileges


@route(
    "PUT",
    "/access/roles/{roleid}",
    "Change a role's privileges.",
    _MODIFY,
    _ROLE | _PRIVILEGES | {"append": boolean("Add to them instead of replacing them.")},
)
def update_role(call: Call) -> None:
    privileges = _privileges(call)
    _check_custom(call, "modified")
    with locked(call, "user_cfg", "update role failed"):
        held = _role(call)
        call.sim.access.roles[call["roleid"]] = privileges | held if call.get("append") else privileges


@route("DELETE", "/access/roles/{roleid}", "Delete a role.", _MODIFY, _ROLE)
def delete_role(call: Call) -> None:
    access = call.sim.access
    _check_custom(call, "deleted")
    with locked(call, "user_cfg", "delete role failed"):
        _role(call)
    del access.roles[call["roleid"]]
    access.acls[:] = [acl for acl in access.acls if acl.role != call["roleid"]]
