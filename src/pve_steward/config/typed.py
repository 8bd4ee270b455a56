"""Addresses, tokens and fingerprints as people paste them."""

import re
from urllib.parse import urlsplit

from pve_steward.errors import StewardError

TOKEN_ID = re.compile(r"[^\s:/=!]+@[\w.-]+![A-Za-z][\w.-]*", re.ASCII)


def bad_config(message: str, next: str) -> StewardError:
    return StewardError("bad_config", message, next)


def parse_address(typed: str, default_port: str = "8006") -> str:
    """The base URL, such as `https://pve1:8006`, with the path of a reverse proxy if there is one."""
    text = typed.strip()
    if text.count(":") > 1 and re.fullmatch(r"[0-9A-Fa-f:.]+", text):
        text = f"[{text}]"
    cure = "Write the address as https://HOST:8006."
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        port = int(default_port) if parts.port is None else parts.port
    except ValueError as error:
        raise bad_config(f"The Proxmox address is not valid: {error}.", cure) from None
    if parts.username is not None:
        raise bad_config("The Proxmox address holds credentials.", f"{cure} Credentials have their own settings.")
    if parts.scheme != "https":
        raise bad_config(f"Proxmox speaks HTTPS only, not {parts.scheme}.", cure)
    host = parts.hostname or ""
    if not re.fullmatch(r"[\w.:%-]+", host) or not 0 < port < 65536:
        raise bad_config(f"'{text}' is not an address.", cure)
    prefix = re.sub(r"/api2(/.*)?$", "", parts.path).rstrip("/")
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{prefix}"


def parse_token(token_id: str | None, secret: str | None) -> tuple[str, str]:
    """The ID and the secret, also where `user@realm!name=secret` was pasted whole into either."""
    token_id, secret = (token_id or "").strip(), (secret or "").strip()
    if "=" in secret:
        pasted_id, _, secret = secret.rpartition("=")
        token_id = token_id or pasted_id
    token_id, _, pasted_secret = token_id.removeprefix("PVEAPIToken=").partition("=")
    token_id, secret = token_id.strip(), (secret or pasted_secret).strip()
    if not TOKEN_ID.fullmatch(token_id):
        # The value is not shown: it may be the secret, pasted into the wrong place.
        raise bad_config("The token ID is missing or malformed.", "Write it as user@realm!name.")
    if not re.fullmatch(r"[!-~]+", secret):
        raise bad_config(
            f"The secret of token {token_id} is missing or malformed.",
            "Set PROXMOX_TOKEN_SECRET, or token_secret_env in the file, to the UUID that Proxmox showed once.",
        )
    return token_id, secret


def parse_fingerprint(typed: str) -> str:
    digits = re.sub(r"[\s:]", "", typed.rpartition("=")[2]).upper().removeprefix("SHA256")
    if not re.fullmatch(r"[0-9A-F]{64}", digits):
        raise bad_config(
            f"'{typed.strip()}' is not a SHA-256 fingerprint, which has 64 hexadecimal digits.",
            "Copy it from `pvenode cert info` on the node, or run `pve-steward init`.",
        )
    return bytes.fromhex(digits).hex(":").upper()
