"""JSON answers, and the HTTP status of each error code."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from pve_steward.errors import ErrorCode, StewardError

FAILED_JOB = 424
"""Never a 5xx: proxies and clients repeat those, and a change must not be sent twice."""
REFUSED = 422
"""For a code without a status of its own."""
CODES: dict[int, list[ErrorCode]] = {
    400: ["invalid_argument", "bad_cursor", "ambiguous", "wrong_phrase"],
    401: ["unauthenticated"],
    403: [
        "access_denied",
        "out_of_scope",
        "protected",
        "command_denied",
        "permission_denied",
        "root_only",
        "bad_origin",
    ],
    404: ["not_found"],
    405: ["wrong_method"],
    409: [
        "already_exists",
        "busy",
        "id_taken",
        "last_backup",
        "locked",
        "no_quorum",
        "plan_changed",
        "plan_stale",
        "plan_used",
        "wrong_state",
    ],
    410: ["plan_expired", "plan_declined"],
    413: ["too_large"],
    421: ["bad_host"],
    FAILED_JOB: ["interrupted"],
    429: ["too_many_requests"],
    500: ["internal_error", "store_too_new"],
    502: [
        "auth_failed",
        "bad_answer",
        "connection_lost",
        "node_unreachable",
        "tls_untrusted",
        "ssh_untrusted",
        "unreachable",
    ],
    503: ["draining", "issuer_unreachable", "not_ready", "store_unavailable"],
    504: ["timeout"],
}
STATUS = {code: status for status, codes in CODES.items() for code in codes}


class Refusal(StewardError):
    """An error whose answer needs headers."""

    def __init__(self, error: StewardError, headers: Mapping[str, str]) -> None:
        super().__init__(error.code, error.message, error.next, error.retry)
        self.headers = headers


def come_back(code: ErrorCode, message: str, next: str, seconds: int) -> Refusal:
    return Refusal(StewardError(code, message, next, "later"), {"Retry-After": str(seconds)})


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    every = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(msgspec.json.encode(body), status, every, "application/json")


def error_response(error: StewardError) -> Response:
    headers = error.headers if isinstance(error, Refusal) else None
    return json_response({"error": error.as_dict()}, STATUS.get(error.code, REFUSED), headers)
