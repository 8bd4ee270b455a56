"""Finds secrets in free text by their form: notes, logs, config dumps, option strings and URLs.

Anyone who may write a note can write this text, so no pattern may take more than linear time: whatever comes before a
secret has a bounded length, and a secret's own run is never scanned twice.
"""

import re
from collections.abc import Iterator

MASK = "**********"

Span = tuple[int, int]

# In a saved config, Proxmox writes each colon of the notes as %3A.
COLON = r"(?::|%3A)"
PASSWORD = r"(?:pass(?:word|wort|wd|phrase)2?|admin_pass|password_base64)"
# `key` must be a word of its own, or `hotkey` would count.
CREDENTIAL = rf"(?:{PASSWORD}|secret|token|apikey|(?<![a-z])(?:key|psk))"
# Markdown or JSON around a name, as in `**Password:** x` and `"password": "x"`.
MARKUP = r"""[*_`"']{0,2}"""
# Proxmox's complaint about a parameter, as in "password: value must be at least 5 characters long".
NO_COMPLAINT = r"(?!value (?:must|may|does) |property is |invalid format|type check)"
REST_OF_LINE = r"(?P<secret>\S[^\r\n]*)"
# QEMU and CIFS write a comma inside a value twice.
ONE_VALUE = r"""(?P<secret>"[^"\r\n]{1,500}"|'[^'\r\n]{1,500}'|(?:,,|[^\s,])++)"""

FORMS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (
        # Root password: x
        rf"{PASSWORD}{MARKUP}[ \t]?{COLON}(?:[*_]{{2}}(?=\s))?[ \t]{{0,40}}{NO_COMPLAINT}{REST_OF_LINE}",
        # API token: x
        rf"^[ \t>*#`\"-]{{0,40}}+(?:[\w.-]{{1,40}}+ ){{0,2}}[\w.-]{{0,60}}?{CREDENTIAL}{MARKUP}{COLON}"
        rf"(?:[*_]{{2}}(?=\s))?[ \t]{{0,40}}{NO_COMPLAINT}{REST_OF_LINE}",
        # rgw keystone admin password = x
        rf"^[ \t#;]{{0,40}}+[\w ./-]{{0,100}}?(?:{CREDENTIAL}|[ _-]keys)[ \t]{{1,40}}=[ \t]{{0,40}}{REST_OF_LINE}",
        # DB_PASSWORD=x. A remote's `apitoken` is followed by its host, which an approver must see.
        rf"^[ \t#]{{0,40}}+(?!apitoken=)[\w.-]{{0,100}}?{CREDENTIAL}=[ \t]{{0,40}}{REST_OF_LINE}",
        # Lines of a guest's config, of a section config, and of /etc/network/interfaces.
        rf"^[ \t]{{0,40}}(?:env|lxc\.environment[\w.]{{0,40}}|otel-headers)[ \t]?[:=][ \t]{{0,40}}{REST_OF_LINE}",
        rf"^\t(?:password|token|key|client-key|otel-headers) {REST_OF_LINE}",
        r"^\toptions (?:[^\r\n]{0,500}?,)?pass(?:word2?)?=(?P<secret>(?:,,|[^,\r\n])++)",
        rf"wpa-(?:psk|passphrase|password) {REST_OF_LINE}",
        r"^http_proxy: \w{1,10}://(?P<secret>[^\r\n]+)@",
        # A command line. Proxmox logs its own without quotes, so their values have no clear end.
        rf"(?<![\w-])--?(?:cipassword|password|env) {REST_OF_LINE}",
        rf"(?<![\w-])--(?:[a-z]{{1,20}}-)?(?:token|secret|api-key|passphrase) {ONE_VALUE}",
        # One option among several: -spice port=5900,password=x
        rf"(?:{PASSWORD}|secret|token|(?:api|secret|access)[_-]?key|(?<![\w-])(?:pass|key))={ONE_VALUE}",
        r"(?<![\w-])user(?:name)?=[^\s,%]{1,100}%(?P<secret>[^\s,]+)",
        r"-object[ =]secret,(?:[\w-]{1,20}=[^\s,]{1,100},){0,5}data=" + ONE_VALUE,
        # A URL's query.
        r"[?&][\w.-]{0,40}?(?:key|sig|signature|credential|auth|jwt|code|pwd)=(?P<secret>[^\s&]+)",
        # Secrets that show what they are.
        r"(?:PVE|PBS)APIToken [^\s=:]{1,200}[=:](?P<secret>[^\s,]+)",
        r"![\w.-]{1,64}[=:](?P<secret>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
        rf"(?:Authorization{COLON} (?:Bearer|Basic) |PVEAuthCookie=)(?P<secret>\S+)",
        r"(?-i:(?<![\w+/])AQ(?P<secret>[A-Za-z0-9+/]{36}==))",  # A Ceph key.
        r"PRIVATE KEY-----\s{0,2}(?P<secret>(?:[\w+/=#\r\n]|(?<=\n)[ \t]++){40,}+)",
    )
]
# Most text has none of these, and is spared the patterns above.
HINT = re.compile(r"pass|secret|token|key|psk|env|otel|auth|://|%3A//|[?&!]|user(?:name)?=|==", re.IGNORECASE)
URL_AFTER_SCHEME = re.compile(rf"{COLON}//((?:(?!{COLON}//)\S)*+)")
# The start of a URL that has no login: a host, perhaps a port, and then the path or the query.
HOST_FIRST = re.compile(rf"(?:\[[^\]@]*+\]|(?:(?!%3A)[^/?#\\:@])*+)(?:{COLON}[0-9]++)?[/?#\\]")


def redact_text(text: str) -> str:
    return masked(text, secret_spans(text))


def secret_spans(text: str) -> list[Span]:
    """Where the secrets lie. They may overlap."""
    if not HINT.search(text):
        return []
    return [*(found.span("secret") for form in FORMS for found in form.finditer(text)), *_logins(text)]


def masked(text: str, spans: list[Span]) -> str:
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _logins(text: str) -> Iterator[Span]:
    """What stands before the host in each URL: a token, or a user and a password, which may hold `/` or `@`."""
    for url in URL_AFTER_SCHEME.finditer(text):
        rest = url[1]
        at = rest.find("@")
        if at <= 0 or HOST_FIRST.match(rest, 0, at):
            continue
        # An @ that no host follows is part of the user or the password.
        while (later := rest.find("@", at + 1)) >= 0 and not HOST_FIRST.match(rest, at + 1, later):
            at = later
        yield url.start(1), url.start(1) + at
