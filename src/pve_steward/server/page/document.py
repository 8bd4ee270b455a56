"""The document, with the headers that keep other sites from framing, reading or scripting it."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Literal

from starlette.responses import HTMLResponse, Response

PATH = "/approve"
SignIn = Literal["link", "key"]
"""By the one-time secret in the address, or by an approver's key."""

DOCUMENT = """<!doctype html>
<html lang="en" data-sign-in="{sign_in}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pve-steward</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<header><b>pve-steward</b><nav></nav></header>
<main><noscript>This page needs JavaScript. At a terminal, run: pve-steward approve</noscript></main>
<script type="module">{script}</script>
</html>
"""


def document(sign_in: SignIn) -> Response:
    style, script = _read("style.css"), _read("views.js", "guard.js", "main.js")
    policy = [
        "default-src 'none'",
        f"style-src {_hash(style)}",
        f"script-src {_hash(script)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    headers = {
        "Content-Security-Policy": "; ".join(policy),
        "X-Frame-Options": "DENY",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(DOCUMENT.format(sign_in=sign_in, style=style, script=script), headers=headers)


@cache
def _read(*names: str) -> str:
    return "\n".join((files("pve_steward.server.page") / name).read_text(encoding="utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
