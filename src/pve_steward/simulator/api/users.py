"""Users, their API tokens and second factors, groups and realms."""

from typing import Any

from ..call import Call
from ..editing import each, given, locked, present
from ..endpoints import route
from ..errors import ApiError, bad_param, denied
from ..params import boolean, integer, split_list, string
from ..privileges import needs
from ..state.access import Group, Token, User

_USER = {"userid": string("A user, as name@realm.", format="pve-userid", required=True, max_length=64)}
_GROUP = {"groupid": string("Name of a group.", format="pve-groupid", required=True)}
_TOKEN = _USER | {"tokenid": string("Name of the token.", required=True, pattern=r"[A-Za-z][A-Za-z0-9._-]+")}
_COMMENT = {"comment": string("Free text.")}
_EXPIRE = {"expire": integer("Unix time at which it stops working; 0 is never.", minimum=0)}
_DETAILS = each("comment email firstname lastname", string("Free text.")) | {
    "keys": string("Old-style second factors.")
}
_USER_SETTINGS = {
    **_USER,
    **_DETAILS,
    **_EXPIRE,
    "enable": boolean("Let the user log in."),
    "groups": string("The user's groups.", format="pve-groupid-list"),
}
_TOKEN_SETTINGS = _TOKEN | _COMMENT | _EXPIRE | {"privsep": boolean("Give it ACLs of its own; on by default.")}
_TOKEN_PATH = "/access/users/{userid}/token/{tokenid}"
_ALLOCATE_GROUPS = needs("/access/groups", "Group.Allocate")
_READING = ("User.Modify", "Sys.Audit")


def _oversees(call: Call, groups: list[str], *privileges: str) -> bool:
    paths = ["/access/groups", *(f"/access/groups/{group}" for group in groups)]
    return any(call.rights.has(path, *privileges, any_of=True) for path in paths)


def _authorize(call: Call, *privileges: str, or_self: bool = False) -> None:
    user = call.sim.access.users.get(call["userid"])
    if or_self and call.user == call["userid"]:
        return
    if not _oversees(call, user.groups if user else [], *privileges):
        raise denied() if or_self else denied(f"/access/groups, {'|'.join(privileges)}")


def _require_realm(call: Call) -> str:
    realm: str = call["userid"].rpartition("@")[2]
    call.rights.require(f"/access/realm/{realm}", "Realm.AllocateUser")
    return realm


def _user(call: Call) -> User:
    if call["userid"] not in call.sim.access.users:
        raise ApiError(f"no such user ('{call['userid']}')")
    return call.sim.access.users[call["userid"]]


def _visible_users(call: Call) -> list[User]:
    users = call.sim.access.users.values()
    return [user for user in users if user.userid == call.user or _oversees(call, user.groups, *_READING)]


def _token_info(token: Token) -> dict[str, Any]:
    return {"privsep": int(token.privsep), "expire": token.expire} | present(comment=token.comment)


def _tokens(call: Call, user: User) -> dict[str, dict[str, Any]]:
    owned = (token for token in call.sim.access.tokens.values() if token.id.startswith(f"{user.userid}!"))
    return {token.id.partition("!")[2]: _token_info(token) for token in owned}


def _token_rows(call: Call, user: User) -> list[dict[str, Any]]:
    return [{"tokenid": name} | info for name, info in _tokens(call, user).items()]


def _user_info(user: User) -> dict[str, Any]:
    return {"enable": int(user.enable), "expire": user.expire} | present(**user.details)


def _configure(call: Call, user: User) -> None:
    if "groups" in call.params:
        groups = split_list(call["groups"])
        for name in groups:
            if name not in call.sim.access.groups:
                raise ApiError(f"no such group '{name}'")
        user.groups = sorted({*groups, *(user.groups if call.get("append") else ())})
    user.enable, user.expire = bool(call.get("enable", user.enable)), call.get("expire", user.expire)
    user.details |= given(call, _DETAILS)


def _forget(call: Call, name: str) -> None:
    """Drops the ACLs of a user, group or token, and a user's tokens."""
    access = call.sim.access
    access.acls[:] = [acl for acl in access.acls if name not in (acl.ugid, acl.ugid.partition("!")[0])]
    access.tokens = {id: token for id, token in access.tokens.items() if name not in (id, id.partition("!")[0])}


@route(
    "GET",
    "/access/users",
    "List users.",
    "all",
    {"enabled": boolean("Only those that are enabled, or disabled."), "full": boolean("With their groups and tokens.")},
    returns="array",
)
def users(call: Call) -> list[dict[str, Any]]:
    def row(user: User) -> dict[str, Any]:
        realm = call.sim.access.realms.get(user.userid.rpartition("@")[2], {})
        more = {"groups": ",".join(user.groups), "tokens": _token_rows(call, user) or None} if call.get("full") else {}
        return {"userid": user.userid} | _user_info(user) | more | present(**{"realm-type": realm.get("type")})

    return [row(user) for user in _visible_users(call) if call.get("enabled") in (None, user.enable)]


@route("GET", "/access/users/{userid}", "Show a user.", "all", _USER, returns="object")
def user(call: Call) -> dict[str, Any]:
    _authorize(call, *_READING)
    found = _user(call)
    return _user_info(found) | {"groups": found.groups, "tokens": _tokens(call, found) or None}


@route("POST", "/access/users", "Create a user.", "all", _USER_SETTINGS | {"password": string("The first password.")})
def create_user(call: Call) -> None:
    access, realm = call.sim.access, _require_realm(call)
    if not _oversees(call, split_list(call.get("groups")), "User.Modify"):
        raise denied("/access/groups, User.Modify")
    with locked(call, "user_cfg", "create user failed"):
        if call["userid"] in access.users:
            raise ApiError(f"user '{call['userid']}' already exists")
        if call.get("password") and realm not in access.realms:
            raise ApiError(f"auth domain '{realm}' does not exist")
        _configure(call, created := User(call["userid"], call.get("password")))
        access.users[created.userid] = created


@route(
    "PUT",
    "/access/users/{userid}",
    "Change a user, or their groups.",
    "all",
    _USER_SETTINGS | {"append": boolean("Add to the groups instead of replacing them.")},
)
def update_user(call: Call) -> None:
    _authorize(call, "User.Modify")
    with locked(call, "user_cfg", "update user failed"):
        _configure(call, _user(call))


@route("DELETE", "/access/users/{userid}", "Delete a user with their tokens and ACLs.", "all", _USER)
def delete_user(call: Call) -> None:
    _require_realm(call)
    _authorize(call, "User.Modify")
    with locked(call, "user_cfg", "delete user failed"):
        del call.sim.access.users[_user(call).userid]
    _forget(call, call["userid"])


def _token(call: Call) -> Token:
    id = f"{_user(call).userid}!{call['tokenid']}"
    if id not in call.sim.access.tokens:
        raise ApiError(f"no such token '{call['tokenid']}' for user '{call['userid']}'")
    return call.sim.access.tokens[id]


def _configure_token(call: Call, token: Token) -> dict[str, Any]:
    call.sim.check_quorum("file-user_cfg")
    token.privsep, token.expire = bool(call.get("privsep", token.privsep)), call.get("expire", token.expire)
    token.comment = call.get("comment", token.comment)
    return _token_info(token)


@route("GET", "/access/users/{userid}/token", "List a user's API tokens.", "all", _USER, returns="array")
def tokens(call: Call) -> list[dict[str, Any]]:
    _authorize(call, "User.Modify", or_self=True)
    return _token_rows(call, _user(call))


@route("GET", _TOKEN_PATH, "Show an API token, without its secret.", "all", _TOKEN, returns="object")
def token(call: Call) -> dict[str, Any]:
    _authorize(call, "User.Modify", or_self=True)
    return _token_info(_token(call))


@route(
    "POST", _TOKEN_PATH, "Create an API token. Its secret is shown this once.", "all", _TOKEN_SETTINGS, returns="object"
)
def create_token(call: Call) -> dict[str, Any]:
    _authorize(call, "User.Modify", or_self=True)
    owner = _user(call)
    created = Token(f"{owner.userid}!{call['tokenid']}", call.sim.new_uuid(), expire=owner.expire)
    if created.id in call.sim.access.tokens:
        raise bad_param("tokenid", "Token already exists.")
    info = _configure_token(call, created)
    call.sim.access.tokens[created.id] = created
    return {"full-tokenid": created.id, "value": created.secret, "info": info}


@route("PUT", _TOKEN_PATH, "Change an API token.", "all", _TOKEN_SETTINGS, returns="object")
def update_token(call: Call) -> dict[str, Any]:
    _authorize(call, "User.Modify", or_self=True)
    return _configure_token(call, _token(call))


@route("DELETE", _TOKEN_PATH, "Revoke an API token.", "all", _TOKEN)
def delete_token(call: Call) -> None:
    _authorize(call, "User.Modify", or_self=True)
    call.sim.check_quorum("file-user_cfg", "deleting token failed: ")
    _forget(call, _token(call).id)


@route("GET", "/access/tfa", "List the users who have a second factor.", "all", returns="array")
def second_factors(call: Call) -> list[dict[str, Any]]:
    def entries(user: User) -> list[dict[str, Any]]:
        created = int(call.node.booted)
        return [
            {"id": f"{type}-{number}", "type": type, "description": type, "created": created}
            for number, type in enumerate(user.second_factors)
        ]

    return [{"userid": user.userid, "entries": entries(user)} for user in _visible_users(call) if user.second_factors]


def _group(call: Call) -> Group:
    if call["groupid"] not in call.sim.access.groups:
        raise ApiError(f"group '{call['groupid']}' does not exist")
    return call.sim.access.groups[call["groupid"]]


def _members(call: Call, group: Group) -> list[str]:
    return sorted(user.userid for user in call.sim.access.users.values() if group.name in user.groups)


@route("GET", "/access/groups", "List groups of users.", "all", returns="array")
def groups(call: Call) -> list[dict[str, Any]]:
    return [
        {"groupid": name, "users": ",".join(_members(call, group))} | present(comment=group.comment)
        for name, group in call.sim.access.groups.items()
        if call.rights.has(f"/access/groups/{name}", *_READING, "Group.Allocate", any_of=True)
    ]


@route(
    "GET",
    "/access/groups/{groupid}",
    "Show a group and its members.",
    needs("/access/groups", "Sys.Audit", "Group.Allocate", any_of=True),
    _GROUP,
    returns="object",
)
def group(call: Call) -> dict[str, Any]:
    return {"members": _members(call, _group(call))} | present(comment=_group(call).comment)


@route("POST", "/access/groups", "Create a group of users.", _ALLOCATE_GROUPS, _GROUP | _COMMENT)
def create_group(call: Call) -> None:
    name = call["groupid"]
    with locked(call, "user_cfg", "create group failed"):
        if name in call.sim.access.groups:
            raise ApiError(f"group '{name}' already exists")
        call.sim.access.groups[name] = Group(name, call.get("comment", ""))


@route("PUT", "/access/groups/{groupid}", "Change a group's comment.", _ALLOCATE_GROUPS, _GROUP | _COMMENT)
def update_group(call: Call) -> None:
    with locked(call, "user_cfg", "update group failed"):
        found = _group(call)
        found.comment = call.get("comment", found.comment)


@route("DELETE", "/access/groups/{groupid}", "Delete a group and its ACLs.", _ALLOCATE_GROUPS, _GROUP)
def delete_group(call: Call) -> None:
    name = call["groupid"]
    with locked(call, "user_cfg", "delete group failed"):
        del call.sim.access.groups[_group(call).name]
    for member in call.sim.access.users.values():
        member.groups = [other for other in member.groups if other != name]
    _forget(call, name)


@route("GET", "/access/domains", "List the realms that users log in to.", "world", returns="array")
def realms(call: Call) -> list[dict[str, Any]]:
    return [
        {"realm": name} | {key: realm[key] for key in ("type", "comment", "default") if key in realm}
        for name, realm in call.sim.access.realms.items()
    ]


@route(
    "GET",
    "/access/domains/{realm}",
    "Show a realm's settings.",
    needs("/access/realm", "Realm.Allocate", "Sys.Audit", any_of=True),
    returns="object",
)
def realm(call: Call) -> dict[str, Any]:
    if call["realm"] not in call.sim.access.realms:
        raise ApiError(f"domain '{call['realm']}' does not exist")
    return call.sim.access.realms[call["realm"]]
