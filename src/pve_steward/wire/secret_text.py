"""Finds secrets in free text by their form: notes, logs, config dumps, option strings and URLs.

Anyone who may write a note can write this text, so no pattern may take more than linear time: whatever comes before a
secret has a bounded length, and a secret's own run is never scanned twice.
"""

import re
from collections.abc import Iterator
from functools import cache

MASK = "**********"

Span = tuple[int, int]

# In a saved config, Proxmox writes each colon of the notes as %3A.
COLON = r"(?::|%3A)"
PASSWORD = r"(?:pass(?:word|wort|wd|phrase)2?|admin_pass|password_base64)"
# `key` must be a word of its own, or `hotkey` would count.
KEY = r"(?<![a-z])(?<!primary |foreign )(?<!unique |public )key"
CREDENTIAL = rf"(?:{PASSWORD}|secret|token|apikey|{KEY}|(?<![a-z])psk)"
# `pass` counts where a field begins, but not in "first pass: ok" or a test's "PASS: name".
PASSWORD_LABEL = rf"(?:(?<!/etc/){PASSWORD}|\bpw|(?:^|[,;|/#*-] ?|root |admin )(?-i:[Pp]ass))"
# Markdown or JSON around a name, as in `**Password:** x` and `"password": "x"`.
MARKUP = r"""[*_`"']{0,2}"""
# Proxmox's complaint about a parameter, as in "password: value must be at least 5 characters long".
NO_COMPLAINT = r"(?!value (?:must|may|does) |property is |invalid format|type check|No such file)"
REST_OF_LINE = r"(?P<secret>\S[^\r\n]*)"
# QEMU and CIFS write a comma inside a value twice.
ONE_VALUE = r"""(?P<secret>"[^"\r\n]{1,500}"|'[^'\r\n]{1,500}'|(?:,,|[^\s,])++)"""


@cache
def _forms(rest: str) -> list[re.Pattern[str]]:
    """`rest` matches a secret whose end is not marked."""
    forms = (
        # Root password: x
        rf"{PASSWORD_LABEL}{MARKUP}[ \t]?{COLON}(?:[*_]{{2}}(?=\s))?[ \t]{{0,40}}{NO_COMPLAINT}{rest}",
        # API token: x
        rf"^[ \t>*#`\"-]{{0,40}}+(?:[\w.-]{{1,40}}+ ){{0,2}}[\w.-]{{0,60}}?{CREDENTIAL}{MARKUP}{COLON}"
        rf"(?:[*_]{{2}}(?=\s))?[ \t]{{0,40}}{NO_COMPLAINT}{rest}",
        # rgw keystone admin password = x
        rf"^[ \t#;]{{0,40}}+[\w ./-]{{0,100}}?(?:{CREDENTIAL}|[ _-]keys)[ \t]{{1,40}}=[ \t]{{0,40}}{rest}",
        # DB_PASSWORD=x. A remote's `apitoken` is followed by its host, which an approver must see.
        rf"^[ \t#]{{0,40}}+(?!apitoken=)[\w.-]{{0,100}}?{CREDENTIAL}=[ \t]{{0,40}}{rest}",
        # Lines of a guest's config, of a section config, and of /etc/network/interfaces.
        rf"^[ \t]{{0,40}}(?:env|lxc\.environment[\w.]{{0,40}}|otel-headers)[ \t]?[:=][ \t]{{0,40}}{rest}",
        rf"^\t(?:password|token|key|client-key|otel-headers) {rest}",
        r"^\toptions (?:[^\r\n]{0,500}?,)?pass(?:word2?)?=(?P<secret>(?:,,|[^,\r\n])++)",
        rf"wpa-(?:psk|passphrase|password) {rest}",
        r"^http_proxy: \w{1,10}://(?P<secret>[^\r\n]+)@",
        # A command line. Proxmox logs its own without quotes, so their values have no clear end.
        rf"(?<![\w-])--?(?:cipassword|password) {rest}",
        rf"^(?>[^\r\n]*?(?:update (?:CT|VM) |\bpct ))[^\r\n]*? --?env {rest}",
        rf"\bset_password (?:vnc|spice) {ONE_VALUE}",
        rf"(?<![\w-])--(?:[a-z]{{1,20}}-)?(?:token|secret|api-key|passphrase) {ONE_VALUE}",
        # One option among several: -spice port=5900,password=x
        rf"(?:{PASSWORD}|secret|token|(?:api|secret|access)[_-]?key|(?<![\w-])(?:pass|key))={ONE_VALUE}",
        r"(?<![\w-])user(?:name)?=[^\s,%]{1,100}%(?P<secret>[^\s,]+)",
        r"-object[ =]secret,(?:[\w-]{1,20}=[^\s,]{1,100},){0,5}data=" + ONE_VALUE,
        # A URL's query.
        r"[?&][\w.-]{0,40}?(?:key|sig|signature|credential|auth|jwt|code|pwd|hmac)=(?P<secret>[^\s&]+)",
        # Any part of a download's query may be what grants access. Proxmox and wget both log it.
        r"(?:downloading |download of '|[0-9]--  |Location: )[^\s?]*+\?(?P<secret>\S+?)'?(?!\S)",
        # Secrets that show what they are.
        r"(?:PVE|PBS)APIToken [^\s=:]{1,200}[=:](?P<secret>[^\s,]+)",
        r"![\w.-]{1,64}[=:](?P<secret>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
        rf"(?:Authorization{COLON} (?:Bearer|Basic) |PVEAuthCookie=)(?P<secret>\S+)",
        r"(?-i:(?<![\w+/])AQ(?P<secret>[A-Za-z0-9+/]{36}==))",  # A Ceph key.
        r"PRIVATE KEY-----\s{0,2}(?P<secret>(?:[\w+/=#\r\n]|(?<=\n)[ \t]++){40,}+)",
    )
    return [re.compile(form, re.IGNORECASE | re.MULTILINE) for form in forms]


ON_THE_NEXT_LINE = re.compile(
    rf"{PASSWORD_LABEL}{MARKUP}{COLON}[*_]{{0,2}}[ \t]{{0,40}}+"
    rf"(?:\r?\n[ \t#]{{0,40}}+){{1,2}}(?P<secret>\S++)[ \t\r]*+$",
    re.IGNORECASE | re.MULTILINE,
)
NEXT_OPTION = re.compile(r"\s-")
# Most text has none of these, and is spared the patterns above.
HINT = re.compile(
    r"pass|pw|secret|token|key|psk|env|otel|auth|://|%3A//|location|==|-[0-9a-f]{12}"
    r"|(?:user|username|sig|signature|credential|jwt|code|hmac)=",
    re.IGNORECASE,
)
# With these, a login without a password is a user's name and no token.
NAMES_A_USER = ("ssh", "sftp", "rsync")
URL_AFTER_SCHEME = re.compile(rf"{COLON}//((?:(?!{COLON}//)\S)*+)")
# The start of a URL that has no login: a host, perhaps a port, and then the path or the query.
HOST_FIRST = re.compile(rf"(?:\[[^\]@]*+\]|(?:(?!%3A)[^/?#\\:@])*+)(?:{COLON}[0-9]++)?[/?#\\]")


def redact_text(text: str) -> str:
    return masked(text, secret_spans(text))


def secret_spans(text: str) -> list[Span]:
    """Where the secrets lie. They may overlap."""
    if not HINT.search(text):
        return []
    forms = [*_forms(REST_OF_LINE), ON_THE_NEXT_LINE]
    return [*(found.span("secret") for form in forms for found in form.finditer(text)), *_logins(text)]


def setting_spans(text: str, stop: re.Pattern[str] = NEXT_OPTION) -> list[Span]:
    """The same in text that takes effect. An approver must see the rest, so each is one value, which ends at `stop`."""
    if not HINT.search(text):
        return []
    spans = []
    for start, end in (
        *(found.span("secret") for form in _forms(ONE_VALUE) for found in form.finditer(text)),
        *_logins(text),
    ):
        # The space before it is searched too, since what looks like a value may be the next option.
        early = stop.search(text, start - 1, end)
        spans.append((start, early.start() if early else end))
    return [(start, end) for start, end in spans if start < end]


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
        if text.endswith(NAMES_A_USER, 0, url.start()) and not re.search(COLON, rest[:at]):
            continue
        yield url.start(1), url.start(1) + at
