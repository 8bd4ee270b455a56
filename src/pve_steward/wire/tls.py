"""How a node's certificate is trusted: by the system's CAs, a CA file or a fingerprint."""

import asyncio
import hashlib
import os
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit

from pve_steward.config.paths import why_closed
from pve_steward.config.settings import Target
from pve_steward.config.typed import bad_config
from pve_steward.errors import StewardError
from pve_steward.wire.failures import local_network_hint

HANDSHAKE_SECONDS = 10
OPENSSL_VARIABLES = {"SSL_CERT_FILE", "SSL_CERT_DIR"}


def fingerprint_of(certificate: bytes) -> str:
    return hashlib.sha256(certificate).digest().hex(":").upper()


async def presented_fingerprint(address: str) -> str:
    """Of the certificate that an address shows, for a person to judge. Nothing is sent but the handshake."""
    parts = urlsplit(address)
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            _, writer = await asyncio.open_connection(parts.hostname, parts.port, ssl=unverified())
    except OSError as error:
        message = f"Cannot read the certificate of {address}: {str(error) or 'no answer in time'}."
        next = f"Check that the node is up.{local_network_hint(address)}"
        raise StewardError("unreachable", message, next, "later") from None
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return fingerprint_of(certificate)


def tls_context(target: Target) -> ssl.SSLContext:
    if target.fingerprint:
        return _pinned(target.fingerprint)
    if not target.verify_ssl and not target.ca_file:
        return unverified()
    if sys.platform == "darwin" and not (target.ca_file or OPENSSL_VARIABLES & os.environ.keys()):
        # Python reads the system's authorities on Linux and Windows, but not those in the keychains of macOS.
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = ssl.create_default_context(cafile=target.ca_file)
    except OSError as error:
        raise bad_config(
            f"Cannot use the CA file {target.ca_file}: {why_closed(Path(target.ca_file or '')) or error.strerror}.",
            "Copy /etc/pve/pve-root-ca.pem from a node, and name that copy.",
        ) from None
    # Proxmox's own CA has no keyUsage, which Python 3.13 demands. Chain and host name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _pinned(pins: list[str]) -> ssl.SSLContext:
    class Pinned(ssl.SSLObject):
        """Checks inside the handshake, so that nothing is sent to the wrong peer."""

        def do_handshake(self) -> None:
            super().do_handshake()
            seen = fingerprint_of(self.getpeercert(binary_form=True) or b"")
            if seen not in pins:
                raise ssl.SSLCertVerificationError(f"its fingerprint is {seen}, which is not the pinned one")

    context = unverified()
    context.sslobject_class = Pinned
    return context
