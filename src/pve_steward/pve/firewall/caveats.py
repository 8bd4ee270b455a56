"""What holds for every list of rules and every firewall, whoever it belongs to."""

from pve_steward.pve.review.endpoint import Caveat
from pve_steward.wire.properties import is_on

NEW_RULE = [
    Caveat("A new rule is disabled unless enable=1.", lambda params: not is_on(params.get("enable"))),
    Caveat("A new rule goes first, whatever `pos` says; a PUT with `moveto` moves it."),
]
EDITED_RULE = [Caveat("With `moveto`, all other fields are ignored.", lambda params: "moveto" in params)]
DELETED_RULE = [Caveat("The rules after it move up by one position.")]
OPTIONS = [
    Caveat(
        "Inbound traffic is dropped by default, so enabling the firewall can cut off access.",
        lambda params: is_on(params.get("enable")),
    )
]
