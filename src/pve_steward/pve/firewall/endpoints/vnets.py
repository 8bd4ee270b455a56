"""The firewall of a VNet. Unlike the rest of the SDN, it is not staged."""

from pve_steward.pve.firewall import caveats
from pve_steward.pve.network.reach import guests_of_vnet
from pve_steward.pve.review.endpoint import Endpoint, Shows
from pve_steward.pve.review.shared_settings import shared

READ = Endpoint(
    [
        "GET /cluster/sdn/vnets/{vnet}/firewall",
        "GET /cluster/sdn/vnets/{vnet}/firewall/options",
        "GET /cluster/sdn/vnets/{vnet}/firewall/rules",
        "GET /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}",
    ],
    shows=Shows.OTHER_NODES,
)
SET_OPTIONS = Endpoint(
    ["PUT /cluster/sdn/vnets/{vnet}/firewall/options"],
    reach=shared(guests_of_vnet),
    caveats=caveats.OPTIONS,
    listing_is_reliable=False,
)
ADD_RULE = Endpoint(
    ["POST /cluster/sdn/vnets/{vnet}/firewall/rules"],
    reach=shared(guests_of_vnet),
    caveats=caveats.NEW_RULE,
    listing_is_reliable=False,
)
EDIT_RULE = Endpoint(
    ["PUT /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}"],
    reach=shared(guests_of_vnet),
    caveats=caveats.EDITED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
DELETE_RULE = Endpoint(
    ["DELETE /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}"],
    reach=shared(guests_of_vnet),
    caveats=caveats.DELETED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
