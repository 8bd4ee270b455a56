"""A guest's own firewall. Its aliases and IP sets serve only that guest."""

from pve_steward.pve.firewall import caveats
from pve_steward.pve.review.endpoint import Effect, Endpoint, Shows
from pve_steward.pve.review.reach import only_what_it_names

CONFIGURES = Effect("disruptive", "configure")

READ = Endpoint(
    [
        "GET /nodes/{node}/qemu/{vmid}/firewall",
        "GET /nodes/{node}/qemu/{vmid}/firewall/aliases",
        "GET /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}",
        "GET /nodes/{node}/qemu/{vmid}/firewall/ipset",
        "GET /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}",
        "GET /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}",
        "GET /nodes/{node}/qemu/{vmid}/firewall/options",
        "GET /nodes/{node}/qemu/{vmid}/firewall/refs",
        "GET /nodes/{node}/qemu/{vmid}/firewall/rules",
        "GET /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}",
        "GET /nodes/{node}/lxc/{vmid}/firewall",
        "GET /nodes/{node}/lxc/{vmid}/firewall/aliases",
        "GET /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}",
        "GET /nodes/{node}/lxc/{vmid}/firewall/ipset",
        "GET /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}",
        "GET /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}",
        "GET /nodes/{node}/lxc/{vmid}/firewall/options",
        "GET /nodes/{node}/lxc/{vmid}/firewall/refs",
        "GET /nodes/{node}/lxc/{vmid}/firewall/rules",
        "GET /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
LOG = Endpoint(
    ["GET /nodes/{node}/qemu/{vmid}/firewall/log", "GET /nodes/{node}/lxc/{vmid}/firewall/log"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    has_raw_bytes=True,
    tool="read_logs",
)
SET_OPTIONS = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/firewall/options", "PUT /nodes/{node}/lxc/{vmid}/firewall/options"],
    effect=CONFIGURES,
    reach=only_what_it_names,
    caveats=caveats.OPTIONS,
    listing_is_reliable=False,
)
ADD_RULE = Endpoint(
    ["POST /nodes/{node}/qemu/{vmid}/firewall/rules", "POST /nodes/{node}/lxc/{vmid}/firewall/rules"],
    effect=CONFIGURES,
    reach=only_what_it_names,
    caveats=caveats.NEW_RULE,
    listing_is_reliable=False,
)
EDIT_RULE = Endpoint(
    ["PUT /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}", "PUT /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}"],
    effect=CONFIGURES,
    reach=only_what_it_names,
    caveats=caveats.EDITED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
DELETE_RULE = Endpoint(
    ["DELETE /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}", "DELETE /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}"],
    effect=CONFIGURES,
    reach=only_what_it_names,
    caveats=caveats.DELETED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
CHANGE_ALIAS_OR_IP_SET = Endpoint(
    [
        "POST /nodes/{node}/qemu/{vmid}/firewall/aliases",
        "DELETE /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}",
        "PUT /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}",
        "POST /nodes/{node}/qemu/{vmid}/firewall/ipset",
        "DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}",
        "POST /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}",
        "DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}",
        "PUT /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}",
        "POST /nodes/{node}/lxc/{vmid}/firewall/aliases",
        "DELETE /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}",
        "PUT /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}",
        "POST /nodes/{node}/lxc/{vmid}/firewall/ipset",
        "DELETE /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}",
        "POST /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}",
        "DELETE /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}",
        "PUT /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}",
    ],
    effect=CONFIGURES,
    reach=only_what_it_names,
    listing_is_reliable=False,
)
