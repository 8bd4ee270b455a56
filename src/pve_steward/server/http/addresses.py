"""Under which names the server may be reached, and from which web pages. This is what stops DNS rebinding."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from pve_steward.config.settings import Http
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError, shorten

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def host_name(address: str) -> str:
    """Of a URL or a Host header; empty if it has none."""
    try:
        return urlsplit(address.strip() if "://" in address else f"//{address.strip()}").hostname or ""
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def secure_url(where: str, url: str) -> str:
    url = url.strip()
    if not host_name(url) or not url.startswith(("https://", "http://") if is_loopback(host_name(url)) else "https://"):
        raise bad_config(f"`{where}` is not an https:// URL.", "Write it in full; http:// is for loopback only.")
    return url


class Addresses:
    def __init__(self, settings: Http, bound: str) -> None:
        named = [*settings.allowed_hosts, *([settings.url] if settings.url else [])]
        for each in (*named, *settings.allowed_origins):
            if not host_name(each) or "*" in each:
                raise bad_config(f"In `http`: '{each}' does not name one host.", "List each one; no wildcards.")
        if any("://" not in origin for origin in settings.allowed_origins):
            raise bad_config("Each of `http.allowed_origins` needs a scheme.", "Write it as https://chat.example.")
        self._hosts = {*LOOPBACK_NAMES, bound.lower(), *map(host_name, named)} - {"0.0.0.0", "::"}
        self.origins = [origin.strip().lower().rstrip("/") for origin in settings.allowed_origins]

    def check(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if host_name(host) not in self._hosts:
            next = "The server's owner adds it to `allowed_hosts` under [http]."
            raise StewardError("bad_host", f"This server does not answer to the name '{shorten(host, 80)}'.", next)
        if origin and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            next = "The server's owner adds it to `allowed_origins` under [http]."
            raise StewardError("bad_origin", f"Pages from '{shorten(origin, 80)}' may not call this server.", next)
