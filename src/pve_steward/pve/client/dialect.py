"""What sets Proxmox VE apart on the wire."""

from pve_steward.pve.client.failures import from_response
from pve_steward.wire.connection import Dialect

DIALECT = Dialect(
    token_header="PVEAPIToken={id}={secret}",
    ticket_cookie="PVEAuthCookie",
    api_viewer="/pve-docs/api-viewer/apidoc.js",
    error_in=from_response,
)
