"""The fields that are secret only at some paths of Proxmox VE."""

from collections.abc import Mapping
from typing import Any

from pve_steward.pve.review.endpoint import endpoints_at
from pve_steward.wire.secret_text import MASK as MASK
from pve_steward.wire.secret_text import redact_text as redact_text
from pve_steward.wire.secrets import redact, redact_sent


def secret_fields(path: str) -> frozenset[str]:
    """Of a request to this path."""
    return frozenset(name for each in endpoints_at(path) for name in (*each.secrets, *each.secret_params))


def redact_params(params: Mapping[str, Any], path: str) -> dict[str, Any]:
    return redact_sent(params, secret_fields(path))


def redact_answer(answer: Any, path: str) -> Any:
    names: set[str] = set()
    for endpoint in endpoints_at(path):
        names.update(endpoint.secrets)
        if endpoint.secrets_in_answer:
            names.update(endpoint.secrets_in_answer(answer))
    return redact(answer, frozenset(names))
