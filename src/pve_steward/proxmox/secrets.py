"""Finds the secrets in Proxmox's answers and in the parameters that we send."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pve_steward.proxmox.failures import not_proxmox

MASK = "**********"
MAX_DEPTH = 64

SECRET_NAMES = frozenset(
    [
        "password",
        "cipassword",
        "confirmation-password",
        "otp",
        "totp",
        "tfa-challenge",
        "token",
        "secret",
        "header",
        "client-key",
        "encryption-key",
        "keyring",
        "eab-hmac-key",
        "otel-headers",
        "ticket",
        "vncticket",
        "keys",
        "env",
        "CSRFPreventionToken",
        "corosync_authkey",
    ]
)
SECRET_NAMES_BY_PATH = [
    (re.compile(path), frozenset(names.split()))
    for path, names in {
        r"/cluster/acme/plugins": "data",
        r"/cluster/sdn/dns|/subscription$|/certificates/custom$|/execute$": "key",
        r"/access/users/[^/]+/token|/access/tfa": "value recovery",
        r"/cluster/notifications/endpoints/webhook": "url body",
    }.items()
]
SECRET_SETTING = re.compile(r"(password|secret|token|_key)$", re.IGNORECASE)
AGENT_INPUT = frozenset({"command", "input-data", "content"})
IN_TEXT = re.compile(
    r"""(?P<before>
        ^[ \t]*(?:cipassword|password|env|lxc\.environment[\w.]*|encryption-key|client-key|otel-headers|token|key)
            [ \t]*[:=][ \t]*(?=\S)
      | ^\t(?:password|token|key|client-key|otel-headers)[ ]
      | ^[ \t]*\w+_(?:password|secret|token|secret_key)[ \t]*[:=][ \t]*(?=\S)
      | (?<![\w-])--?(?:cipassword|password|env)[ =]
    )[^\r\n]+
  | (?P<scheme>://)[^\s/@:]{1,200}:[^\s/]{1,200}(?=@)
  | (?P<token>PVEAPIToken[= ][^\s=]{1,200}=)\S+""",
    re.MULTILINE | re.VERBOSE,
)


def _names_for(path: str) -> frozenset[str]:
    return SECRET_NAMES.union(*(names for pattern, names in SECRET_NAMES_BY_PATH if pattern.search(path)))


def redact_text(text: str) -> str:
    """Masks the secrets in config dumps, log lines and URLs."""
    return IN_TEXT.sub(lambda found: (found["before"] or found["scheme"] or found["token"]) + MASK, text)


def redact(value: Any, path: str = "") -> Any:
    """An answer from `path`, with its secrets masked at any depth."""
    return _redact(value, _names_for(path))


def redact_params(params: Mapping[str, Any], path: str) -> dict[str, Any]:
    masked: dict[str, Any] = _redact(dict(params), _names_for(path) | (AGENT_INPUT if "/agent/" in path else set()))
    return masked


def secret_values(params: Mapping[str, Any], path: str) -> Iterator[str]:
    """What Proxmox must not be allowed to echo in an error about this request."""
    for name in _names_for(path) & params.keys():
        yield from map(str, params[name] if isinstance(params[name], list) else [params[name]])


def holds_mask(value: Any) -> bool:
    """Whether it is, or contains, a secret as we showed it."""
    text = str(value)
    return MASK in text and (value in (MASK, [MASK]) or MASK in redact_text(text.replace(MASK, "x")))


def scrub(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        # A shorter one cannot be told from ordinary words, and Proxmox takes no such password.
        if len(secret) >= 5:
            text = text.replace(secret, MASK)
    return text


def _redact(value: Any, names: frozenset[str], depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise not_proxmox(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, list):
        # A container's raw options come as [name, value] pairs.
        if len(value) == 2 and str(value[0]).startswith("lxc.environment"):
            return [value[0], MASK]
        return [_redact(item, names, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    # In a row of pending changes, `key` names the option whose secret sits beside it.
    # So does `name` in a row of Ceph's settings.
    is_about_secret = str(value.get("key")) in SECRET_NAMES or SECRET_SETTING.search(str(value.get("name")))
    hidden = names | {"value", "pending", "old", "new"} if is_about_secret else names
    masked = {
        name: MASK if name in hidden and item else _redact(item, names, depth + 1) for name, item in value.items()
    }
    if isinstance(masked.get("tfa"), str):
        masked["tfa"] = re.sub(r"(?<![\w-])key=[^,]+", f"key={MASK}", masked["tfa"])
    return masked
