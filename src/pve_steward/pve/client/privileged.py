"""Which calls hold one of a node's three workers: those that the schema marks `protected`."""

import re

from pve_steward.wire.dialect import Params
from pve_steward.wire.paths import node_of

EVERY_STORAGE = "*"

_NODE = "/nodes/[^/]+"
_GUEST = f"{_NODE}/(qemu|lxc)/[^/]+"
_PRIVILEGED_READS = [
    "/access/(tfa(/.+)?|users|users/[^/]+/tfa)",
    "/cluster/(status|config/qdevice|ceph/.+|backup-info/.+|backup/[^/]+/included_volumes|mapping/[^/]+/.+)",
    "/cluster/(acme/(account|plugins)(/.+)?|sdn/(dry-run|ipams/[^/]+/status)|metrics/export)",
    "/cluster/notifications/(endpoints/.+|matchers(/.+)?|matcher-field-values|targets)",
    f"(/cluster|{_GUEST})/firewall/ipset/[^/]+/.+",
    f"{_NODE}/(qemu|lxc|apt/update|firewall/log|hosts|journal|syslog|report|rrd|rrddata|vzdump/extractconfig)",
    f"{_NODE}/(disks/.+|scan/.+|hardware/(pci|usb|pci/[^/]+/mdev)|services|services/[^/]+/state)",
    f"{_NODE}/(storage|storage/[^/]+/.+|replication|(replication|tasks)/[^/]+/(log|status))",
    f"{_NODE}/ceph/(cfg/(db|value)|(osd|pool)/[^/]+/.+|(?!cfg)[^/]+)",
    f"{_NODE}/sdn/(zones|(fabrics|vnets|zones)/[^/]+/.+)",
    f"{_GUEST}/(agent/.+|feature|firewall/log|interfaces|migrate|rrd|rrddata|snapshot|status/current)",
]
_PRIVILEGED_READ = re.compile("|".join(_PRIVILEGED_READS))
_NOT_PASSED_ON = re.compile(
    f"{_NODE}/(rrd|rrddata|termproxy|vncshell|wakeonlan|storage/[^/]+/upload)"
    f"|{_GUEST}/(rrd|rrddata|mtunnel|termproxy|vncproxy|firewall/(aliases|ipset|rules)(/.+)?)"
)
_ON_STORAGE = re.compile(f"{_NODE}/storage(/(?P<storage>[^/]+)/(?P<call>.+))?")


def holds_worker(method: str, path: str) -> bool:
    return method != "GET" or _PRIVILEGED_READ.fullmatch(path) is not None


def working_node(path: str) -> str | None:
    """None where the node that we talk to does the work itself, as it does for the history of any guest."""
    node = node_of(path)
    return None if node == "localhost" or _NOT_PASSED_ON.fullmatch(path) else node


def storage_touched(path: str, params: Params) -> str:
    """The one on which the call would hang. To give the status of one storage, Proxmox measures them all."""
    if path.endswith("/vzdump/extractconfig") and ":" in str(params.get("volume")):
        return str(params["volume"]).partition(":")[0]
    found = _ON_STORAGE.fullmatch(path)
    if not found or found["call"] in ("rrd", "rrddata"):
        return ""
    return EVERY_STORAGE if found["call"] in (None, "status") else found["storage"]
