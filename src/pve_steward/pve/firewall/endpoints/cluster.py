"""The cluster's firewall, and the security groups, aliases and IP sets that any rule may name."""

from pve_steward.pve.firewall import caveats
from pve_steward.pve.firewall.reach import guests_using_alias, guests_using_group, guests_using_ip_set
from pve_steward.pve.review.endpoint import Effect, Endpoint, Params, Shows
from pve_steward.pve.review.shared_settings import everyone, shared


def _new_group(params: Params) -> Effect:
    """A new group has no rules, so it cannot cut a node off. With `rename`, the call rewrites every firewall."""
    is_plain = params.keys() <= {"group", "comment", "digest"} and "\n" not in str(params.get("comment"))
    return Effect("disruptive" if is_plain else "destructive", "other")


READ = Endpoint(
    [
        "GET /cluster/firewall",
        "GET /cluster/firewall/aliases",
        "GET /cluster/firewall/aliases/{name}",
        "GET /cluster/firewall/groups",
        "GET /cluster/firewall/groups/{group}",
        "GET /cluster/firewall/groups/{group}/{pos}",
        "GET /cluster/firewall/ipset",
        "GET /cluster/firewall/ipset/{name}",
        "GET /cluster/firewall/ipset/{name}/{cidr}",
        "GET /cluster/firewall/macros",
        "GET /cluster/firewall/options",
        "GET /cluster/firewall/refs",
        "GET /cluster/firewall/rules",
        "GET /cluster/firewall/rules/{pos}",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
SET_OPTIONS = Endpoint(
    ["PUT /cluster/firewall/options"], reach=shared(everyone), caveats=caveats.OPTIONS, listing_is_reliable=False
)
ADD_RULE = Endpoint(
    ["POST /cluster/firewall/rules"], reach=shared(everyone), caveats=caveats.NEW_RULE, listing_is_reliable=False
)
EDIT_RULE = Endpoint(
    ["PUT /cluster/firewall/rules/{pos}"],
    reach=shared(everyone),
    caveats=caveats.EDITED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
DELETE_RULE = Endpoint(
    ["DELETE /cluster/firewall/rules/{pos}"],
    reach=shared(everyone),
    caveats=caveats.DELETED_RULE,
    by_position=True,
    listing_is_reliable=False,
)

CREATE_GROUP = Endpoint(
    ["POST /cluster/firewall/groups"], effect=_new_group, reach=shared(guests_using_group), listing_is_reliable=False
)
DELETE_GROUP = Endpoint(
    ["DELETE /cluster/firewall/groups/{group}"], reach=shared(guests_using_group), listing_is_reliable=False
)
ADD_GROUP_RULE = Endpoint(
    ["POST /cluster/firewall/groups/{group}"],
    reach=shared(guests_using_group),
    caveats=caveats.NEW_RULE,
    listing_is_reliable=False,
)
EDIT_GROUP_RULE = Endpoint(
    ["PUT /cluster/firewall/groups/{group}/{pos}"],
    reach=shared(guests_using_group),
    caveats=caveats.EDITED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
DELETE_GROUP_RULE = Endpoint(
    ["DELETE /cluster/firewall/groups/{group}/{pos}"],
    reach=shared(guests_using_group),
    caveats=caveats.DELETED_RULE,
    by_position=True,
    listing_is_reliable=False,
)

# Even a new one is destructive: a rule may already carry its name, and then it can cut a node off.
CHANGE_ALIAS = Endpoint(
    [
        "POST /cluster/firewall/aliases",
        "DELETE /cluster/firewall/aliases/{name}",
        "PUT /cluster/firewall/aliases/{name}",
    ],
    reach=shared(guests_using_alias),
    listing_is_reliable=False,
)
CHANGE_IP_SET = Endpoint(
    [
        "POST /cluster/firewall/ipset",
        "DELETE /cluster/firewall/ipset/{name}",
        "POST /cluster/firewall/ipset/{name}",
        "DELETE /cluster/firewall/ipset/{name}/{cidr}",
        "PUT /cluster/firewall/ipset/{name}/{cidr}",
    ],
    reach=shared(guests_using_ip_set),
    listing_is_reliable=False,
)
