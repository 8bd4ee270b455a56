"""Finds the secrets in Proxmox's answers and in the parameters that we send."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from pve_steward.wire.failures import not_proxmox
from pve_steward.wire.secret_text import MASK as MASK
from pve_steward.wire.secret_text import Span, masked, secret_spans, setting_spans
from pve_steward.wire.secret_text import redact_text as redact_text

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
SECRET_SETTING = re.compile(r"(password|passwd|secret|token|(?<![a-z])keys?)$", re.IGNORECASE)
# Fields whose form is known, so that more of a secret can be found in them than in free text.
SECRET_PARTS = {
    "http_proxy": re.compile(r"\A(?:\w+://)?+(.+)@", re.DOTALL),
    "options": re.compile(r"(?:^|,)(?:pass|password2?)=((?:,,|[^,])++)", re.IGNORECASE),
    # Any value in a query may be what grants access.
    "url": re.compile(r"[?&#](?:[\w.-]{1,100}=)?+([^&]+)"),
}
# Of the parameters, only these are prose, in which a secret may take the rest of its line.
PROSE = frozenset({"description", "notes", "notes-template", "comment", "comments"})
SECRET_OPTION = re.compile(r"--?(?:[a-z]{1,20}-)?(?:cipassword|password|passphrase|pass|token|secret|api-key)")
SHELL_SYNTAX = re.compile(r"\s-|[;|&`<>]|\$\(")
# The mask right after other text, as it stands for a part of a value.
MASKED_PART = re.compile(rf"[^\s*]{re.escape(MASK)}(?!\*)")


def redact(value: Any, also: frozenset[str] = frozenset()) -> Any:
    """With its secrets masked at any depth. `also` names further fields that are secret here."""
    return _redact(value, SECRET_NAMES | also)


def redact_sent(params: Mapping[str, Any], also: frozenset[str]) -> dict[str, Any]:
    """The same for parameters. Outside prose only single values are masked, so that a mask hides no other option."""
    shown: dict[str, Any] = _redact(dict(params), SECRET_NAMES | also, is_sent=True)
    return shown


def redact_command(words: list[str]) -> list[str]:
    """Masks single values, so that an approver can read all else that it does."""
    return [_redact_word(word, before, words[0]) for before, word in pairwise(["", *words])]


def _redact_word(word: str, before: str, program: str) -> str:
    option, equals, _ = word.partition("=")
    if equals and SECRET_OPTION.fullmatch(option):
        return f"{option}={MASK}"
    if SECRET_OPTION.fullmatch(before) and not word.startswith("-"):
        return MASK
    if re.search(r"(mysql|mariadb)[\w-]{0,20}$", program) and re.match(r"-p.", word):
        return f"-p{MASK}"
    if program.endswith("curl") and before in ("-u", "--user") and ":" in word:
        return f"{word.partition(':')[0]}:{MASK}"
    is_script = re.fullmatch(r"-[a-z]*c", before) or re.search(r"\s", word)
    return masked(word, setting_spans(word, SHELL_SYNTAX) if is_script else setting_spans(word))


def secret_values(params: Mapping[str, Any], also: frozenset[str]) -> Iterator[str]:
    """What the server must not be allowed to echo in an error about this request."""
    names = SECRET_NAMES | also
    for name, value in params.items():
        for text in map(str, value if isinstance(value, list) else [value]):
            if name in names:
                yield text
            else:
                yield from (text[start:end] for start, end in _spans_in(name, text, is_sent=True))


def holds_mask(value: Any) -> bool:
    """Whether it is, or contains, a secret as we showed it. A rule of stars in the notes is none."""
    if isinstance(value, list):
        return any(map(holds_mask, value))
    text = str(value)
    if MASK not in text:
        return False
    return text == MASK or MASKED_PART.search(text) is not None or MASK in redact_text(text.replace(MASK, "x" * 40))


def scrub(text: str, secrets: list[str]) -> str:
    # The longest comes first, since one may be part of another.
    for secret in sorted(secrets, key=len, reverse=True):
        # A shorter one cannot be told from ordinary words, and Proxmox takes no such password.
        if len(secret) >= 5:
            text = text.replace(secret, MASK)
    return text


def _spans_in(name: str, text: str, *, is_sent: bool) -> list[Span]:
    parts = SECRET_PARTS[name].finditer(text) if name in SECRET_PARTS else ()
    is_setting = name not in PROSE if is_sent else name == "args"
    return [*(setting_spans(text) if is_setting else secret_spans(text)), *(found.span(1) for found in parts)]


def _redact(value: Any, names: frozenset[str], field: str = "", depth: int = 0, *, is_sent: bool = False) -> Any:
    if depth > MAX_DEPTH:
        raise not_proxmox(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return masked(value, _spans_in(field, value, is_sent=is_sent))
    if isinstance(value, list):
        # A container's raw options come as [name, value] pairs.
        if len(value) == 2 and str(value[0]).startswith("lxc.environment"):
            return [value[0], MASK]
        if field == "command" and all(isinstance(word, str) for word in value):
            return redact_command(value)
        return [_redact(item, names, field, depth + 1, is_sent=is_sent) for item in value]
    if not isinstance(value, dict):
        return value
    # In a row of pending changes, `key` names the option whose secret sits beside it.
    # So does `name` in a row of Ceph's settings.
    is_about_secret = str(value.get("key")) in SECRET_NAMES or SECRET_SETTING.search(str(value.get("name")))
    hidden = names | {"value", "pending", "old", "new"} if is_about_secret else names
    return {
        name: MASK if name in hidden and item else _redact(item, names, name, depth + 1, is_sent=is_sent)
        for name, item in value.items()
    }
