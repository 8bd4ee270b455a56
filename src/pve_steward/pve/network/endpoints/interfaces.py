"""A node's bridges, bonds and VLANs. A staged edit is judged as if applied, since anyone's reload applies it."""

from pve_steward.pve.network import losses
from pve_steward.pve.network.reach import guests_on_interface
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Shows
from pve_steward.pve.review.loss import MAY_CUT_OFF_GUESTS
from pve_steward.pve.review.shared_settings import everyone, nobody, shared

STAGED = Caveat("This is only staged; PUT /nodes/{node}/network applies it.")

READ = Endpoint(["GET /nodes/{node}/network", "GET /nodes/{node}/network/{iface}"], shows=Shows.ONLY_WHAT_IS_ASKED)
CREATE = Endpoint(
    ["POST /nodes/{node}/network"], reach=shared(guests_on_interface), caveats=[STAGED], listing_is_reliable=False
)
CHANGE = Endpoint(
    ["DELETE /nodes/{node}/network/{iface}", "PUT /nodes/{node}/network/{iface}"],
    reach=shared(guests_on_interface),
    caveats=[STAGED],
    losses=[LossCheck(losses.interface_edit, MAY_CUT_OFF_GUESTS)],
    listing_is_reliable=False,
)
APPLY = Endpoint(
    ["PUT /nodes/{node}/network"],
    reach=shared(everyone),
    caveats=[Caveat("This applies every staged edit, with no rollback: a mistake can cut the node off.")],
    losses=[LossCheck(losses.network_reload, MAY_CUT_OFF_GUESTS)],
    starts_task=True,
    listing_is_reliable=False,
)
DISCARD = Endpoint(
    ["DELETE /nodes/{node}/network"],
    effect=Effect("disruptive", "other"),
    reach=shared(nobody),
    listing_is_reliable=False,
)
