"""Addresses, tokens and fingerprints as people paste them."""

import ipaddress
import re
from urllib.parse import urlsplit

from pve_steward.errors import StewardError

TOKEN_ID = re.compile(r"[^\s:/=!]+@[\w.-]+![A-Za-z][\w.-]*", re.ASCII)
WHOLE_TOKEN = re.compile(r"(.*![^=]*)=(.*)", re.DOTALL)


def bad_config(message: str, next: str) -> StewardError:
    return StewardError("bad_config", message, next)


def check_target_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,40}", name):
        raise bad_config(f"'{name}' cannot name a target.", "Use up to 40 letters, digits, dots and hyphens.")


def parse_address(typed: str, default_port: str = "8006") -> str:
    """The base URL, such as `https://pve1:8006`, with the path of a reverse proxy if there is one."""
    text = _bare(typed)
    if text.count(":") > 1 and re.fullmatch(r"[0-9A-Fa-f:.]+(%\w+)?", text):
        text = f"[{text}]"
    cure = "Write the address as https://HOST:8006."
    try:
        parts = urlsplit(text if re.match(r"\w+://", text) else f"https://{text}")
        port = int(_bare(default_port)) if parts.port is None else parts.port
        host = (parts.hostname or "").encode("idna").decode()
        if re.fullmatch(r"[0-9.]+|.*:.*", host):
            ipaddress.ip_address(host)
    except ValueError as error:
        raise bad_config(f"The Proxmox address is not valid: {error}.", cure) from None
    if parts.username is not None:
        raise bad_config("The Proxmox address holds credentials.", f"{cure} Credentials have their own settings.")
    # Proxmox itself only redirects plain HTTP to HTTPS, so that is what `http://` means.
    if parts.scheme not in ("https", "http"):
        raise bad_config(f"Proxmox speaks HTTPS only, not {parts.scheme}.", cure)
    prefix = re.sub(r"/api2(/.*)?$", "", parts.path).rstrip("/")
    is_host = re.fullmatch(r"[\w.:%-]+", host) and host not in ("http", "https")
    if not (is_host and 0 < port < 65536 and re.fullmatch(r"(/[\w.~%-]+)*", prefix)):
        raise bad_config(f"'{text}' is not an address.", cure)
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{prefix}"


def parse_token_id(typed: str) -> str:
    # In double quotes, a shell keeps the backslash that was meant to escape the `!`.
    token_id = re.sub(r"^(Authorization: *)?PVEAPIToken[= ]", "", _bare(typed)).replace("\\!", "!")
    if not TOKEN_ID.fullmatch(token_id):
        # The value is not shown: it may be the secret, pasted into the wrong place.
        raise bad_config("The token ID is missing or malformed.", "Write it as user@realm!name.")
    return token_id


def parse_token(token_id: str | None, secret: str | None) -> tuple[str, str]:
    """The ID and the secret, also where `user@realm!name=secret` was pasted whole into either."""
    token_id, secret = _bare(token_id or ""), _bare(secret or "")
    if whole := WHOLE_TOKEN.fullmatch(token_id):
        token_id, secret = whole[1], secret or _bare(whole[2])
    if whole := WHOLE_TOKEN.fullmatch(secret):
        if token_id and parse_token_id(token_id) != parse_token_id(whole[1]):
            raise bad_config("The secret was pasted with another token's ID.", "Give the ID and secret of one token.")
        token_id, secret = whole[1], _bare(whole[2])
    token_id = parse_token_id(token_id)
    if not re.fullmatch(r"[!-~]+", secret):
        raise bad_config(
            f"The secret of token {token_id} is missing or malformed.",
            "Set PROXMOX_TOKEN_SECRET, or token_secret_env in the file, to the UUID that Proxmox showed once.",
        )
    return token_id, secret


def parse_fingerprint(typed: str) -> str:
    digits = re.sub(r"[\s:-]", "", _bare(typed).rpartition("=")[2]).upper().removeprefix("SHA256")
    if not re.fullmatch(r"[0-9A-F]{64}", digits):
        raise bad_config(
            f"A SHA-256 fingerprint has 64 hexadecimal digits; the one that starts with '{digits[:4]}' has not.",
            "Copy it from `pvenode cert info` on the node, or run `pve-steward init`.",
        )
    return bytes.fromhex(digits).hex(":").upper()


def _bare(typed: str) -> str:
    """Docker's env files and Windows' `set` keep the quotes around a value."""
    return typed.strip().strip("\"'").strip()
