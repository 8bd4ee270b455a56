"""Telling who sent a request."""

import hashlib
import re
from collections.abc import Mapping
from urllib.parse import unquote

from .cluster import Cluster
from .errors import ApiError

TICKET_LIFETIME = 7200


def authenticate(cluster: Cluster, method: str, headers: Mapping[str, str]) -> str:
    if ticket := _credential("PVEAuthCookie", headers.get("cookie", "")):
        user = ticket_owner(cluster, ticket)
        if user and method != "GET" and headers.get("csrfpreventiontoken") not in _csrf_tokens(cluster, user):
            raise ApiError("Permission denied - invalid csrf token", 401)
    elif value := _credential("PVEAPIToken", headers.get("authorization", "")):
        token_id, _, secret = value.rpartition("=")
        token = cluster.access.tokens.get(token_id)
        valid = token and token.secret == secret and not _expired(cluster, token.expire)
        user = token_id if valid and may_log_in(cluster, token_id.partition("!")[0]) else None
    else:
        raise ApiError("No ticket", 401)
    if not user:
        raise ApiError("Authentication failed!", 401)
    return user


def may_log_in(cluster: Cluster, userid: str) -> bool:
    user = cluster.access.users.get(userid)
    return user is not None and user.enable and not _expired(cluster, user.expire)


def ticket_owner(cluster: Cluster, ticket: str) -> str | None:
    user, issued = cluster.access.tickets.get(ticket, ("", 0))
    return user if may_log_in(cluster, user) and not _expired(cluster, issued + TICKET_LIFETIME) else None


def csrf_token(ticket: str) -> str:
    return f"{ticket.split(':')[2]}:{hashlib.sha1(ticket.encode()).hexdigest()}"


def _csrf_tokens(cluster: Cluster, user: str) -> list[str]:
    return [csrf_token(ticket) for ticket in cluster.access.tickets if ticket_owner(cluster, ticket) == user]


def _credential(name: str, header: str) -> str | None:
    match = re.search(rf"(?:^|\s){name}[= ]([^;]*)", header)
    return unquote(match[1]) if match else None


def _expired(cluster: Cluster, expiry: float) -> bool:
    return 0 < expiry < cluster.clock.now()
