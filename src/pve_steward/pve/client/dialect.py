"""What sets Proxmox VE apart on the wire."""

from pve_steward.pve.client.failures import from_response
from pve_steward.pve.client.membership import HA_STATUS, casts_doubt_on_quorum, has_quorum
from pve_steward.pve.client.workload import NodeWorkload
from pve_steward.wire.dialect import Dialect

DIALECT = Dialect(
    token_header="PVEAPIToken={id}={secret}",
    ticket_cookie="PVEAuthCookie",
    api_viewer="/pve-docs/api-viewer/apidoc.js",
    error_in=from_response,
    workload=NodeWorkload,
    names_entry_node=HA_STATUS,
    casts_doubt_on_quorum=casts_doubt_on_quorum,
    has_quorum=has_quorum,
)
