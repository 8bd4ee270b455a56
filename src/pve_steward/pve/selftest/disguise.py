"""Takes out of recorded exchanges all that identifies a site.

A list of what to hide is never complete, so this goes by what to keep: Proxmox's own words, and numbers. Every other
word becomes an alias that stays the same throughout, and a known name becomes one that says its kind, such as `node2`.
"""

import ipaddress
import re
from collections import Counter
from typing import Any

from pve_steward.pve.client.secrets import MASK, redact_answer, redact_params
from pve_steward.pve.selftest.vocabulary import WORDS
from pve_steward.wire.reader import Json

LEFT_OUT = "(left out)"
NAME_FIELDS = {
    field: kind
    for kind, fields in {
        "node": "node nodes target",
        "storage": "storage datastore share namespace",
        "pool": "pool poolid",
        "user": "user userid username ugid",
        "token": "tokenid",
        "tag": "tags",
        "snapshot": "snapname parent",
        "host": "server portal domain search searchdomain",
        "name": "name hostname guestname cluster_name group groups rule ciuser zone",
    }.items()
    for field in fields.split()
}
# People write these freely, or they identify a machine. Each value is replaced as a whole.
FREE_TEXT = re.compile(
    r"description|notes|notes-template|comments?|sshkeys|ssh-public-keys|args|lxc|env|entrypoint|hookscript|cicustom"
    r"|e?mail.*|firstname|lastname|serial|wwn|by_id_link|smbios1|serverid|pem|subject|issuer|san|.*fingerprint"
)
# These hold a word from a fixed list, which stays even if a guest is named so too.
FIXED_CHOICES = (
    "type",
    "subtype",
    "status",
    "qmpstatus",
    "state",
    "content",
    "format",
    "plugintype",
    "lock",
    "hastate",
)
NAMED_IN_PATHS = ("nodes", "storage", "pools", "snapshot", "tasks", "content", "users", "token", "groups")
# Any program may write anything there.
OPEN_LOGS = re.compile(r"/(journal|syslog|firewall/log|report)$|/agent/(exec|file)|^/cluster/log$")
# What Proxmox lists for a guest without a name.
NAMELESS = re.compile(r"VM [0-9]+")
NAMED_IN_TEXT = re.compile(r"(?:(?:VM|CT) Name: |\bserial=|\bwwn=)([^\s,]+)")
QUOTED_NOTES = re.compile(r"(--(?:notes-template|description|comment|mailto|sshkeys) ).*", re.DOTALL)
HEX = "[0-9A-Fa-f]"
PATTERNS = re.compile(
    rf"(?P<task>UPID:[^:\s]+:{HEX}{{8}}:{HEX}{{8,9}}:{HEX}{{8}}:[^:\s]*:[^:\s]*:[^:\s]+:)"
    rf"|(?P<uuid>{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}})"
    rf"|(?P<mac>(?<!{HEX}){HEX}{{2}}(?::{HEX}{{2}}){{5}}(?:(?::{HEX}{{2}}){{10,}})?(?!:?{HEX}))"
    rf"|(?P<ipv4>(?<![0-9])[0-9]{{1,3}}(?P<dot>[.-])(?:[0-9]{{1,3}}(?P=dot)){{2}}[0-9]{{1,3}}(?![0-9]))"
    rf"|(?P<ipv6>(?<![^\W_])(?:{HEX}{{0,4}}:){{2,8}}{HEX}{{0,4}}(?![^\W_]|\.[0-9]))"
    r"|(?P<mail>[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
)
PIECES = re.compile(r"([^\W_]+)")
FIGURE = re.compile(r"[0-9]+(?:[KMGT]i?B?|[BZdhms]|ms)?|[0-9]{2}T[0-9]{2}")
NUMBERED = re.compile(
    r"(scsi|virtio|sata|ide|mp|net|unused|efidisk|tpmstate|hostpci|usb|serial|smbios|ipconfig|numa|rng|audio|dev|eth"
    r"|eno|vmbr|bond|vlan|ring|link|dns|ip|ipv|gw|inet|method|cidr|qcow|ext|amd|arm|x|v|l|q|win|utf|sha|perl|api|open)"
    r"[0-9]{1,3}",
    re.IGNORECASE,
)
MOST_PIECES_IN_A_NAME = 16
SHORTEST_SERIAL = 7


class PveDisguise:
    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._given: Counter[str] = Counter()
        self._cleaned: dict[tuple[str, bool], str] = {}

    def learn(self, path: str, params: Json, answer: Any) -> None:
        self._learn(params, "")
        self._learn(answer, "")

    def _learn(self, value: Any, field: str) -> None:
        if isinstance(value, dict):
            # `name` is also the field of a node's name, and of a system service's, which is nobody's own.
            named = "node" if value.get("type") == "node" else "service" if "unit-state" in value else "name"
            for key, item in value.items():
                self._learn(item, named if key == "name" else key)
        elif isinstance(value, list):
            for item in value:
                self._learn(item, field)
        elif isinstance(value, str):
            names = [("name", name) for name in NAMED_IN_TEXT.findall(value)]
            if field in NAME_FIELDS and not NAMELESS.fullmatch(value):
                names += [(NAME_FIELDS[field], name) for name in re.split(r"[\s,;!@/:]+", value)]
            elif field in ("serial", "wwn"):
                names.append(("serial", value))
            for kind, name in names:
                if _is_a_name(name):
                    self._names[name.lower()] = self._alias(kind, name)

    def exchange(self, path: str, params: Json, answer: Any) -> Json:
        fields = {"path": self._path(path), "params": self._value(redact_params(params, path), "")}
        if OPEN_LOGS.search(path) and isinstance(answer, dict) and answer.get("data"):
            answer = answer | {"data": None}
            return fields | {"answer": self._value(answer, "") | {"data": LEFT_OUT}}
        return fields | {"answer": self._value(redact_answer(answer, path), "")}

    def _path(self, path: str) -> str:
        segments = path.split("/")
        return "/".join(
            self.text(segment, is_fixed=before not in NAMED_IN_PATHS)
            for before, segment in zip(["", *segments], segments, strict=False)
        )

    def _value(self, value: Any, field: str) -> Any:
        if FREE_TEXT.fullmatch(field) and value and value not in (MASK, 1):
            return self._alias("text", str(value).strip())
        if isinstance(value, list):
            return [self._value(item, field) for item in value]
        if isinstance(value, dict):
            # A row of pending changes names its option in `key`.
            option = str(value.get("key", ""))
            return {
                self._key(key, field): self._value(item, option if option and key in ("value", "pending") else key)
                for key, item in value.items()
            }
        is_choice = field in FIXED_CHOICES and " " not in str(value)
        return self.text(value, is_fixed=is_choice) if isinstance(value, str) else value

    def _key(self, key: str, field: str) -> str:
        """Most keys are Proxmox's fields. Some objects have one for each path or node."""
        return self._path(key) if key.startswith("/") else self.text(key, is_fixed="node" not in field)

    def text(self, text: str, *, is_fixed: bool = False) -> str:
        if (text, is_fixed) not in self._cleaned:
            self._cleaned[text, is_fixed] = self._clean(QUOTED_NOTES.sub(r"\1...", text), is_fixed)
        return self._cleaned[text, is_fixed]

    def _clean(self, text: str, is_fixed: bool) -> str:
        if text.lower() in self._names and not (is_fixed and _is_word(text)):
            return self._names[text.lower()]
        parts, end = [], 0
        for found in PATTERNS.finditer(text):
            if replacement := self._replacement(found):
                parts += [self._words(text[end : found.start()], is_fixed), replacement]
                end = found.end()
        return "".join([*parts, self._words(text[end:], is_fixed)])

    def _replacement(self, found: re.Match[str]) -> str | None:
        """Addresses keep their form, and come from the ranges that are set aside for examples and tests."""
        kind, text = str(found.lastgroup), found[0]
        if kind == "task":
            _, node, pid, ticks, started, task_type, subject, user, _ = text.split(":")
            own = [self.text(node), pid, ticks, started, self.text(task_type, is_fixed=True), self.text(subject)]
            return ":".join(["UPID", *own, self.text(user), ""])
        if kind == "ipv6" and not ("::" in text or text.count(":") >= 7):
            return None  # It is a time of day.
        if kind == "ipv6" and not text.strip(":"):
            return None
        alias = self._alias(kind, text)
        number = int(re.sub(r"\D", "", alias.removeprefix(kind)))
        forms = {
            "ipv4": str(ipaddress.IPv4Address("198.18.0.0") + number),
            "ipv6": f"2001:db8::{number:x}",
            "mac": "02:00:00:" + number.to_bytes(3, "big").hex(":").upper(),
            "mail": f"{alias}@example.org",
        }
        return forms.get(kind, alias)

    def _words(self, text: str, is_fixed: bool) -> str:
        """`parts` holds separators and pieces in turn. A name such as db-01 spans several pieces."""
        parts = PIECES.split(text)
        cleaned, place, has_strangers = [parts[0]], 1, False
        numbers = []
        while place < len(parts):
            piece, last = parts[place], self._end_of_name(parts, place)
            # In `local:backup/...` the folder is Proxmox's word, whatever else is named so.
            is_folder = parts[place - 1] == ":" and parts[place + 1] == "/"
            if last is not None and not ((is_fixed or is_folder) and _is_word("".join(parts[place : last + 1]))):
                piece, place = self._names["".join(parts[place : last + 1]).lower()], last
            elif not _may_stay(piece):
                piece, has_strangers = self._alias("word", piece), True
            elif piece.isdigit() and len(piece) > 3:
                numbers.append(len(cleaned))
            cleaned += [piece, parts[place + 1]]
            place += 2
        if has_strangers and " " in text:
            # This sentence is not Proxmox's own, so a long number in it may be anything.
            for place in numbers:
                cleaned[place] = self._alias("number", cleaned[place])
        return re.sub(r"[^ -~\n\t]", "?", "".join(cleaned))

    def _end_of_name(self, parts: list[str], first: int) -> int | None:
        furthest = min(first + 2 * MOST_PIECES_IN_A_NAME, len(parts) - 2)
        ends = range(furthest, first - 1, -2)
        return next((last for last in ends if "".join(parts[first : last + 1]).lower() in self._names), None)

    def _alias(self, kind: str, original: str) -> str:
        key = original.lower()
        if key not in self._aliases:
            self._given[kind] += 1
            self._aliases[key] = f"{kind}{self._given[kind]}"
        return self._aliases[key]


def _is_a_name(text: str) -> bool:
    """Proxmox's own names tell nothing, and a short number could not be told from an ID or a size."""
    is_short_number = text.isdigit() and len(text) < SHORTEST_SERIAL
    is_address = PATTERNS.fullmatch(text) is not None
    return bool(text) and not (is_short_number or is_address or text in ("root", "pam", "pve", "current"))


def _is_word(text: str) -> bool:
    """Proxmox's own, as in `cloud-init`."""
    return all(piece.lower() in WORDS for piece in PIECES.findall(text))


def _may_stay(piece: str) -> bool:
    return piece.lower() in WORDS or bool(FIGURE.fullmatch(piece) or NUMBERED.fullmatch(piece))
