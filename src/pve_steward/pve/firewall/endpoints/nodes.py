"""A node's firewall. It can cut the node off, and it filters what the node forwards for its guests."""

from pve_steward.pve.firewall import caveats
from pve_steward.pve.review.endpoint import Endpoint, Shows
from pve_steward.pve.review.shared_settings import everyone, shared

READ = Endpoint(
    [
        "GET /nodes/{node}/firewall/options",
        "GET /nodes/{node}/firewall/rules",
        "GET /nodes/{node}/firewall/rules/{pos}",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
LOG = Endpoint(["GET /nodes/{node}/firewall/log"], has_raw_bytes=True, tool="read_logs")
SET_OPTIONS = Endpoint(
    ["PUT /nodes/{node}/firewall/options"],
    reach=shared(everyone),
    caveats=caveats.OPTIONS,
    listing_is_reliable=False,
)
ADD_RULE = Endpoint(
    ["POST /nodes/{node}/firewall/rules"],
    reach=shared(everyone),
    caveats=caveats.NEW_RULE,
    listing_is_reliable=False,
)
EDIT_RULE = Endpoint(
    ["PUT /nodes/{node}/firewall/rules/{pos}"],
    reach=shared(everyone),
    caveats=caveats.EDITED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
DELETE_RULE = Endpoint(
    ["DELETE /nodes/{node}/firewall/rules/{pos}"],
    reach=shared(everyone),
    caveats=caveats.DELETED_RULE,
    by_position=True,
    listing_is_reliable=False,
)
