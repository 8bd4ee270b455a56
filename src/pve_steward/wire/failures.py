"""What can go wrong on the way to a server and back, whichever product it is."""

import ipaddress
import ssl
import sys
from urllib.parse import urlsplit

import httpx2

from pve_steward.errors import ErrorCode, StewardError, shorten


class ProxmoxError(StewardError):
    """`may_have_acted` is true where a request left and no verdict came back."""

    may_have_acted = False


class LostRace(ProxmoxError):
    """The server tripped over a change to something else. The same read is likely to work now."""


def unanswered(code: ErrorCode, message: str, next: str) -> ProxmoxError:
    error = ProxmoxError(code, message, next, "later")
    error.may_have_acted = True
    return error


def from_transport(error: Exception, address: str, path: str) -> ProxmoxError:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout):
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            reason = getattr(cause, "verify_message", cause.args[0]).rstrip(".")
            return ProxmoxError(
                "tls_untrusted",
                f"The certificate of {address} is not trusted: {reason}.",
                "Set `fingerprint` (PROXMOX_FINGERPRINT) to what `pvenode cert info` shows on each node, "
                "or `ca_file` (PROXMOX_CA_FILE) to a copy of /etc/pve/pve-root-ca.pem.",
            )
        return ProxmoxError(
            "unreachable",
            f"Cannot connect to {address}: {str(error) or 'no answer in time'}.",
            "Check the address and that the node is up; `pve-steward doctor` tests each layer."
            + local_network_hint(address),
            "later",
        )
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return unanswered("timeout", f"No answer in time for {path}.", "Check that node's load and its storage.")
    return unanswered("connection_lost", f"The connection to {address} broke during {path}.", "Check the network.")


def local_network_hint(address: str) -> str:
    """A sentence to append on macOS, where an app that lacks this permission is only told that there is no route."""
    if sys.platform != "darwin" or not _may_be_on_the_lan(urlsplit(address).hostname or ""):
        return ""
    return (
        " On macOS, also allow the app that started pve-steward under"
        " System Settings > Privacy & Security > Local Network, and restart that app."
    )


def _may_be_on_the_lan(host: str) -> bool:
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    # A LAN's IPv6 addresses are often public ones.
    return not number.is_loopback and (number.is_private or number.version == 6)


def from_every_address(errors: list[ProxmoxError]) -> ProxmoxError:
    """A node that is down may come back; one that is not trusted needs mending, so that comes first."""
    first, *rest = sorted(errors, key=lambda error: error.code == "unreachable")
    return ProxmoxError(first.code, " ".join(error.message for error in (first, *rest)), first.next, first.retry)


def not_proxmox(what: str) -> ProxmoxError:
    return unanswered(
        "bad_answer",
        f"The answer is not what Proxmox's API sends: {shorten(what)}.",
        "Check the address, and any proxy in between.",
    )
