"""Where Proxmox does something that the request does not suggest."""

from collections.abc import Callable, Mapping
from typing import Any

from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY
from pve_steward.pve.review.endpoint import UNKNOWN, endpoint_at
from pve_steward.pve.review.risk import pattern, prunes
from pve_steward.wire.properties import is_on

Params = Mapping[str, Any]

RULES = r".*/firewall/(rules|groups/[^/]+)"


def _always(params: Params) -> bool:
    return True


_TABLE: list[tuple[str, Callable[[Params], bool], str]] = [
    (rf"POST {RULES}", lambda p: not is_on(p.get("enable")), "A new rule is disabled unless enable=1."),
    (rf"POST {RULES}", _always, "A new rule goes first, whatever `pos` says; a PUT with `moveto` moves it."),
    (rf"PUT {RULES}/[^/]+", lambda p: "moveto" in p, "With `moveto`, all other fields are ignored."),
    (rf"DELETE {RULES}/[^/]+", _always, "The rules after it move up by one position."),
    (
        r"PUT .*/firewall/options",
        lambda p: is_on(p.get("enable")),
        "Inbound traffic is dropped by default, so enabling the firewall can cut off access.",
    ),
    (r"PUT N/network", _always, "This applies every staged edit, with no rollback: a mistake can cut the node off."),
    (r"POST N/network|\w+ N/network/[^/]+", _always, "This is only staged; PUT /nodes/{node}/network applies it."),
    (r"PUT N/dns", _always, "A server that is left out is removed."),
    (
        r"PUT /cluster/sdn",
        _always,
        "This reloads the network of every node, staged node edits included, with no rollback. "
        "Its task ends OK without waiting for the nodes.",
    ),
    (
        r"\w+ /cluster/sdn/(zones|vnets|controllers|vnets/[^/]+/subnets)(/[^/]+)?",
        _always,
        "This is only staged; PUT /cluster/sdn applies it.",
    ),
    (
        r"PUT /access/users/[^/]+",
        lambda p: "groups" in p and not is_on(p.get("append")),
        "`groups` replaces all of the user's groups unless append=1.",
    ),
    (r"PUT /access/roles/[^/]+", lambda p: not is_on(p.get("append")), "`privs` replaces them all unless append=1."),
    (
        r"POST /access/users/[^/]+/token/[^/]+",
        lambda p: is_on(p.get("privsep", 1)),
        "The token has no rights until PUT /access/acl grants it some.",
    ),
    (
        r"DELETE /storage/[^/]+",
        _always,
        "Its volumes stay. For a backup server the stored encryption key is deleted, and encrypted backups need it.",
    ),
    (r"DELETE /cluster/acme/account/[^/]+", _always, "This also deactivates the account at the certificate authority."),
    (r"DELETE /cluster/replication/[^/]+", lambda p: not is_on(p.get("keep")), "The replica goes too unless keep=1."),
    (r"POST (N/vzdump|/cluster/backup)", prunes, "Older backups are pruned by the retention unless remove=0."),
    (
        r"PUT /cluster/backup/[^/]+",
        lambda p: "exclude" in p and "pool" not in p,
        "`exclude` makes it a job for all other guests, whatever it selected before.",
    ),
    (r"POST N/status", _always, "Proxmox checks neither guests nor quorum; power_node does."),
    (
        r"(PUT|POST) G/config",
        lambda p: any(DISK_KEY.fullmatch(key) or NIC_KEY.fullmatch(key) for key in p),
        "A disk or NIC is replaced whole: options left out are lost, and a NIC without its MAC gets a new one.",
    ),
    (
        r"(PUT|POST) G/config",
        lambda p: not p.keys() <= {"description", "tags", "onboot", "protection", "digest"},
        "On a running guest, what cannot be applied live waits for a restart; its `pending` path shows that.",
    ),
    (
        r"(PUT|POST) G/config|PUT G/unlink",
        lambda p: is_on(p.get("force")) or "unused" in f"{p.get('delete')} {p.get('idlist')}",
        "Removing an unused disk, or any disk with force=1, destroys its data.",
    ),
    (r"POST G/status/shutdown", _always, "For a guest under HA, a shutdown that times out becomes a hard stop."),
    (r"PUT G/resize", lambda p: str(p.get("size"))[-1:].isdigit(), "A size without a unit means bytes."),
]
CAVEATS = [(pattern(request), applies, text) for request, applies, text in _TABLE]


def caveats(method: str, path: str, params: Params | None = None) -> list[str]:
    """Without `params`, all that could apply."""
    request = f"{method} {path}"
    if (endpoint := endpoint_at(method, path)) is not UNKNOWN:
        return [caveat.says for caveat in endpoint.caveats if params is None or caveat.when(params)]
    if method == "GET":
        return []
    return [text for rule, applies, text in CAVEATS if rule.fullmatch(request) and (params is None or applies(params))]
