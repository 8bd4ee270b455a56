"""A node's certificates, and the ACME accounts that order them."""

from pve_steward.pve.review.endpoint import Caveat, Endpoint, Shows
from pve_steward.pve.review.reach import only_what_it_names

CERTIFICATES = Endpoint(
    ["GET /nodes/{node}/certificates", "GET /nodes/{node}/certificates/acme", "GET /nodes/{node}/certificates/info"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
CUSTOM = Endpoint(
    ["DELETE /nodes/{node}/certificates/custom", "POST /nodes/{node}/certificates/custom"],
    reach=only_what_it_names,
    secrets=["key"],
)
ORDER_OR_REVOKE = Endpoint(
    [
        "DELETE /nodes/{node}/certificates/acme/certificate",
        "POST /nodes/{node}/certificates/acme/certificate",
        "PUT /nodes/{node}/certificates/acme/certificate",
    ],
    reach=only_what_it_names,
    starts_task=True,
)

ACME = Endpoint(
    [
        "GET /cluster/acme",
        "GET /cluster/acme/account",
        "GET /cluster/acme/account/{name}",
        "GET /cluster/acme/challenge-schema",
        "GET /cluster/acme/directories",
    ],
    shows=Shows.ONLY_WHAT_IS_ASKED,
)
# They make the node contact an address that the caller chooses.
ASK_AUTHORITY = Endpoint(
    ["GET /cluster/acme/meta", "GET /cluster/acme/tos"],
    only_reads=False,
    reach=only_what_it_names,
)
SAVE_ACCOUNT = Endpoint(
    ["POST /cluster/acme/account", "PUT /cluster/acme/account/{name}"],
    reach=only_what_it_names,
    starts_task=True,
)
DELETE_ACCOUNT = Endpoint(
    ["DELETE /cluster/acme/account/{name}"],
    reach=only_what_it_names,
    caveats=[Caveat("This also deactivates the account at the certificate authority.")],
    starts_task=True,
)
PLUGINS = Endpoint(
    ["GET /cluster/acme/plugins", "GET /cluster/acme/plugins/{id}"],
    shows=Shows.ONLY_WHAT_IS_ASKED,
    secrets=["data"],
)
CHANGE_PLUGIN = Endpoint(
    ["POST /cluster/acme/plugins", "DELETE /cluster/acme/plugins/{id}", "PUT /cluster/acme/plugins/{id}"],
    reach=only_what_it_names,
    secrets=["data"],
)
