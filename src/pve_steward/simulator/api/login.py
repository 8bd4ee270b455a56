"""The version, and logging in with a password."""

import base64
from typing import Any

from ..auth import csrf_token, may_log_in, ticket_owner
from ..call import Call
from ..endpoints import route
from ..errors import ApiError
from ..params import boolean, string
from ..privileges import Rights

_CAPABILITIES = {
    "vms": ("VM.",),
    "storage": ("Datastore.",),
    "nodes": ("Sys.",),
    "dc": ("Sys.Audit", "Sys.Modify", "SDN."),
    "sdn": ("SDN.",),
    "access": ("User.", "Group.", "Permissions."),
    "mapping": ("Mapping.",),
}


@route("GET", "/version", "Tell which version of Proxmox VE answers.", "all", returns="object")
def version(call: Call) -> dict[str, str]:
    release = call.sim.release
    return {"version": release, "release": release.rpartition(".")[0], "repoid": "5e1f0c7a9b3d2468"}


@route(
    "POST",
    "/access/ticket",
    "Log in with a password, or renew a ticket.",
    "world",
    {
        "username": string("User, with or without the realm.", required=True, max_length=64),
        "password": string("The password, or a ticket that is still valid.", required=True),
        "realm": string("Realm, if the user name has none.", max_length=32),
        "new-format": boolean("Has no effect."),
    },
    returns="object",
    tokens=False,
)
def log_in(call: Call) -> dict[str, Any]:
    sim, name, password = call.sim, call["username"], call["password"]
    if "@" not in name:
        name = f"{name}@{call.get('realm')}"
    known = may_log_in(sim, name)
    if not known or (password != sim.access.users[name].password and ticket_owner(sim, password) != name):
        raise ApiError("authentication failure", 401)
    ticket = f"PVE:{name}:{int(sim.clock.now()):08X}::{base64.b64encode(sim.random.randbytes(64)).decode()}"
    sim.access.tickets[ticket] = (name, sim.clock.now())
    held = Rights(sim.access, name).on("/")
    cap = {area: {each: 1 for each in held if each.startswith(starts)} for area, starts in _CAPABILITIES.items()}
    answer = {"username": name, "ticket": ticket, "CSRFPreventionToken": csrf_token(ticket), "cap": cap}
    return answer | ({"clustername": sim.name} if sim.name else {})


@route(
    "PUT",
    "/access/password",
    "Change a user's password.",
    "all",
    {
        "userid": string("Whose password.", required=True, max_length=64),
        "password": string("The new one.", required=True, max_length=64),
        "confirmation-password": string("The caller's own, unless that is root@pam.", max_length=64),
    },
    tokens=False,
)
def change_password(call: Call) -> None:
    users, userid = call.sim.access.users, call["userid"]
    if userid != call.user:
        call.rights.require("/access/groups", "User.Modify")
    if not call.is_root and call.get("confirmation-password") != users[call.user].password:
        raise ApiError("invalid credentials", 403)
    if userid not in users:
        raise ApiError(f"no such user ('{userid}')")
    users[userid].password = call["password"]
