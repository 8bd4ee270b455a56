"""Software-defined networks. A staged edit is judged as if applied, since anyone's reload applies it."""

from pve_steward.pve.network import losses
from pve_steward.pve.network.reach import guests_of_new_vnet, guests_of_vnet, guests_of_zone
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Shows
from pve_steward.pve.review.loss import MAY_CUT_OFF_GUESTS
from pve_steward.pve.review.shared_settings import everyone, nobody, shared

STAGED = Caveat("This is only staged; PUT /cluster/sdn applies it.")
CUTS_OFF_GUESTS = LossCheck(losses.sdn_edit, MAY_CUT_OFF_GUESTS)

READ = Endpoint(
    [
        "GET /cluster/sdn",
        "GET /cluster/sdn/controllers",
        "GET /cluster/sdn/controllers/{controller}",
        "GET /cluster/sdn/fabrics",
        "GET /cluster/sdn/fabrics/all",
        "GET /cluster/sdn/fabrics/fabric",
        "GET /cluster/sdn/fabrics/fabric/{id}",
        "GET /cluster/sdn/fabrics/node",
        "GET /cluster/sdn/fabrics/node/{fabric_id}",
        "GET /cluster/sdn/fabrics/node/{fabric_id}/{node_id}",
        "GET /cluster/sdn/vnets",
        "GET /cluster/sdn/vnets/{vnet}",
        "GET /cluster/sdn/vnets/{vnet}/subnets",
        "GET /cluster/sdn/vnets/{vnet}/subnets/{subnet}",
        "GET /cluster/sdn/zones",
        "GET /cluster/sdn/zones/{zone}",
    ],
    shows=Shows.OTHER_NODES,
)
READ_DNS = Endpoint(["GET /cluster/sdn/dns", "GET /cluster/sdn/dns/{dns}"], shows=Shows.OTHER_NODES, secrets=["key"])
APPLY = Endpoint(
    ["PUT /cluster/sdn"],
    reach=shared(everyone),
    caveats=[
        Caveat(
            "This reloads the network of every node, staged node edits included, with no rollback. "
            "Its task ends OK without waiting for the nodes."
        )
    ],
    losses=[LossCheck(losses.sdn_reload, MAY_CUT_OFF_GUESTS)],
    starts_task=True,
    listing_is_reliable=False,
)
LOCK_OR_DISCARD = Endpoint(
    ["DELETE /cluster/sdn/lock", "POST /cluster/sdn/lock", "POST /cluster/sdn/rollback"],
    effect=Effect("disruptive", "other"),
    reach=shared(nobody),
    listing_is_reliable=False,
)

CREATE_ZONE = Endpoint(
    ["POST /cluster/sdn/zones"], reach=shared(guests_of_zone), caveats=[STAGED], listing_is_reliable=False
)
CHANGE_ZONE = Endpoint(
    ["DELETE /cluster/sdn/zones/{zone}", "PUT /cluster/sdn/zones/{zone}"],
    reach=shared(guests_of_zone),
    caveats=[STAGED],
    losses=[CUTS_OFF_GUESTS],
    listing_is_reliable=False,
)
CREATE_VNET = Endpoint(
    ["POST /cluster/sdn/vnets"], reach=shared(guests_of_new_vnet), caveats=[STAGED], listing_is_reliable=False
)
DELETE_VNET = Endpoint(
    ["DELETE /cluster/sdn/vnets/{vnet}"],
    reach=shared(guests_of_vnet),
    caveats=[STAGED],
    losses=[CUTS_OFF_GUESTS],
    listing_is_reliable=False,
)
# No zone uses a new one yet.
CREATE_DNS = Endpoint(["POST /cluster/sdn/dns"], reach=shared(nobody), secrets=["key"], listing_is_reliable=False)
CREATE_IPAM = Endpoint(["POST /cluster/sdn/ipams"], reach=shared(nobody), listing_is_reliable=False)

# These change the nodes' routes, or addresses that any firewall rule may name. Whom that reaches cannot be told.
CHANGE_VNET_OR_SUBNET = Endpoint(
    [
        "PUT /cluster/sdn/vnets/{vnet}",
        "DELETE /cluster/sdn/vnets/{vnet}/subnets/{subnet}",
        "PUT /cluster/sdn/vnets/{vnet}/subnets/{subnet}",
    ],
    caveats=[STAGED],
    losses=[CUTS_OFF_GUESTS],
    listing_is_reliable=False,
)
CREATE_SUBNET = Endpoint(["POST /cluster/sdn/vnets/{vnet}/subnets"], caveats=[STAGED], listing_is_reliable=False)
CHANGE_CONTROLLER = Endpoint(
    [
        "POST /cluster/sdn/controllers",
        "DELETE /cluster/sdn/controllers/{controller}",
        "PUT /cluster/sdn/controllers/{controller}",
    ],
    caveats=[STAGED],
    listing_is_reliable=False,
)
CHANGE_FABRIC = Endpoint(
    [
        "POST /cluster/sdn/fabrics/fabric",
        "DELETE /cluster/sdn/fabrics/fabric/{id}",
        "PUT /cluster/sdn/fabrics/fabric/{id}",
        "POST /cluster/sdn/fabrics/node/{fabric_id}",
        "DELETE /cluster/sdn/fabrics/node/{fabric_id}/{node_id}",
        "PUT /cluster/sdn/fabrics/node/{fabric_id}/{node_id}",
    ],
    listing_is_reliable=False,
)
CHANGE_DNS = Endpoint(
    ["DELETE /cluster/sdn/dns/{dns}", "PUT /cluster/sdn/dns/{dns}"], secrets=["key"], listing_is_reliable=False
)
CHANGE_ADDRESSES = Endpoint(
    [
        "DELETE /cluster/sdn/ipams/{ipam}",
        "PUT /cluster/sdn/ipams/{ipam}",
        "DELETE /cluster/sdn/vnets/{vnet}/ips",
        "POST /cluster/sdn/vnets/{vnet}/ips",
        "PUT /cluster/sdn/vnets/{vnet}/ips",
    ],
    listing_is_reliable=False,
)
