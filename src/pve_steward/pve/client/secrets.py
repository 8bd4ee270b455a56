"""The fields that are secret only at some paths of Proxmox VE."""

import re
from collections.abc import Mapping
from typing import Any

from pve_steward.pve.review.endpoint import endpoints_at
from pve_steward.wire.secret_text import MASK as MASK
from pve_steward.wire.secret_text import redact_text as redact_text
from pve_steward.wire.secrets import SECRET_SETTING, redact, redact_sent

SECRET_NAMES_BY_PATH = [
    (re.compile(path), frozenset(names.split()))
    for path, names in {
        r"/cluster/acme/plugins": "data",
        r"/cluster/sdn/dns|/subscription$|/certificates/custom$|/execute$": "key",
        r"/access/users/[^/]+/token|/access/tfa": "value recovery",
        r"/cluster/notifications/endpoints/webhook": "url body",
    }.items()
]
AGENT_INPUT = frozenset({"command", "input-data", "content"})


def secret_fields(path: str) -> frozenset[str]:
    """Of a request to this path."""
    return _in_answers(path) | (AGENT_INPUT if "/agent/" in path else frozenset())


def redact_params(params: Mapping[str, Any], path: str) -> dict[str, Any]:
    return redact_sent(params, secret_fields(path))


def redact_answer(answer: Any, path: str) -> Any:
    names = _in_answers(path)
    if path.endswith("/ceph/cfg/value") and isinstance(answer, dict):
        sections = (section for section in answer.values() if isinstance(section, dict))
        names |= {name for section in sections for name in section if SECRET_SETTING.search(name)}
    return redact(answer, names)


def _in_answers(path: str) -> frozenset[str]:
    return frozenset(name for each in endpoints_at(path) for name in each.secrets).union(
        *(names for pattern, names in SECRET_NAMES_BY_PATH if pattern.search(path))
    )
