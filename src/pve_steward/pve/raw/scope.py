"""The scope of raw reads. Where `allow` hides anything, a path that is not known to be attributable is refused."""

import re
from collections.abc import Mapping
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.client.paths import STORAGE_PATH
from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.ids import is_image, owner_of
from pve_steward.pve.review.endpoint import Shows, endpoint_at
from pve_steward.pve.review.policy import out_of_scope
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.review.risk import pattern
from pve_steward.wire.properties import split_list

# These name no guest, storage or node but the one in their path or parameters.
SELF_CONTAINED = pattern(
    r"/(version|cluster|access)?|/cluster/(options|nextid|ha|ha/status|backup-info|config/apiversion|metrics)"
    r"|/cluster/(acme|firewall|jobs|metrics/server|notifications/(endpoints|targets))(/.*)?"
    r"|/access/(users|groups|roles|domains|tfa)(/.*)?|/storage/[^/]+"
    r"|N(/(status|version|time|dns|config|subscription|aplinfo|rrd|rrddata|disks/(list|smart)|vzdump/extractconfig))?"
    r"|N/(apt|capabilities|certificates|hardware|network|services|firewall/(rules|options))(/.*)?"
    r"|N/(tasks|replication)/[^/]+(/(status|log))?"
    r"|G(/(config|pending|interfaces|rrd|rrddata|(status|snapshot|firewall|agent|cloudinit)(/.*)?))?"
    r"|S(/(status|rrd|rrddata|content/.+|import-metadata))?"
)
# These also name other nodes, in no form that could be filtered.
NAMES_NODES = pattern(
    r"G/(migrate|feature)|N/hosts|/cluster/config(/(join|totem|qdevice))?|/cluster/mapping(/.*)?"
    r"|/cluster/sdn(/(vnets|zones|controllers|dns|fabrics)(/.*)?)?"
)
# Each row of these, or the one object, says whom it is about.
ATTRIBUTED = pattern(
    r"/(nodes|storage|access/(acl|permissions)|pools(/[^/]+)?)|N/(qemu|lxc|storage|tasks|netstat|replication)"
    r"|S/(content|prunebackups)|/cluster/(resources|status|tasks|config/nodes|backup-info/not-backed-up)"
    r"|/cluster/(ha/status/current|(backup|replication|ha/(resources|groups|rules))(/[^/]+)?)"
)
GUEST_IN_PATH = pattern(r"(?:N/(?:qemu|lxc|replication)|/cluster/(?:replication|ha/resources))/([^/]+)(?:/.*)?")
TASK_IN_PATH = pattern(r"N/tasks/([^/]+)(?:/.*)?")
GUEST_KEYS = ("vmid", "guest", "sid", "exclude", "resources", "resource")
NODE_KEYS = ("node", "nodes", "target", "source")


class ReadScope:
    """For a scope that hides something. The nodes in the request have been matched against the visible ones."""

    def __init__(self, scoped: ScopedInventory) -> None:
        self._scoped = scoped
        self._scope = scoped.scope
        self.left_out = False

    def check(self, path: str, params: Mapping[str, Any]) -> None:
        hides_nodes = any(allow.nodes is not None for allow in self._scope.allows)
        known = SELF_CONTAINED.fullmatch(path) or ATTRIBUTED.fullmatch(path)
        shows = endpoint_at("GET", path).shows
        is_known = known or shows not in (Shows.ANYONE, Shows.OTHER_NODES)
        if not is_known and (hides_nodes or not (NAMES_NODES.fullmatch(path) or shows is Shows.OTHER_NODES)):
            raise out_of_scope("this answer could show hidden guests, nodes or storage that cannot be filtered out")
        named = {key: params[key] for key in (*GUEST_KEYS, "storage", "path") if key in params}
        subjects = [named, *({"volid": volume} for volume in _each(params.get("volume")))]
        if found := GUEST_IN_PATH.fullmatch(path):
            subjects.append({"vmid": found[1]})
        elif found := TASK_IN_PATH.fullmatch(path):
            subjects.append({"upid": found[1]})
        elif found := re.fullmatch(r"/storage/([^/]+)", path):
            subjects.append({"storage": found[1]})
        elif found := STORAGE_PATH.match(path):
            subjects.append({"storage": found["storage"]})
            if volume := found["volume"]:
                has_storage = re.match(r"[\w.-]+:", volume)
                subjects.append({"volid": volume if has_storage else f"{found['storage']}:{volume}"})
        if not all(map(self._shows, subjects)):
            raise out_of_scope("it names a guest, task, storage or volume that is not allowed")

    def filter(self, path: str, answer: Any) -> Any:
        if answer is None or not (ATTRIBUTED.fullmatch(path) or endpoint_at("GET", path).shows is Shows.ROWS):
            return answer
        if path == "/access/permissions" and isinstance(answer, dict):
            return {row["path"]: answer[row["path"]] for row in self._rows(path, [{"path": key} for key in answer])}
        rows = self._rows(path, answer if isinstance(answer, list) else [answer])
        if not isinstance(answer, list) and not rows:
            raise out_of_scope("it is about a guest, node or storage that is not allowed")
        return rows if isinstance(answer, list) else rows[0]

    def _rows(self, path: str, rows: list[Any]) -> list[Any]:
        kept = [self._trimmed(path, row) for row in rows if isinstance(row, dict) and self._shows(_subject(path, row))]
        self.left_out |= len(kept) < len(rows)
        return kept

    def _trimmed(self, path: str, row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(row.get("members"), list):
            return row | {"members": self._rows(path, row["members"])}
        if path == "/cluster/resources" and row.get("type") == "pool":
            # Its figures are sums over all members.
            return {key: row[key] for key in ("id", "type", "pool") if key in row}
        return row

    def _shows(self, subject: Mapping[str, Any]) -> bool:
        try:
            guests = {vmid for key in GUEST_KEYS for vmid in guest_ids(subject.get(key))}
        except StewardError:
            return False
        nodes = (word.partition(":")[0] for key in NODE_KEYS for word in split_list(subject.get(key)))
        return (
            all(map(self._scoped.allows_id, guests))
            and all(map(self._scope.allows_node, nodes))
            and all(map(self._scope.allows_storage, split_list(subject.get("storage"))))
            and ("volid" not in subject or self._shows_volume(str(subject["volid"]), listed_owners=guests))
            and ("upid" not in subject or self._shows_task(subject["upid"]))
            and all(map(self._shows_acl_path, _each(subject.get("path"))))
        )

    def _shows_volume(self, volume: str, listed_owners: set[int]) -> bool:
        """A storage plugin's names may not tell the owner, but its listing does."""
        storage = storage_of(volume)
        if storage is None or ".." in volume or not self._scope.allows_storage(storage):
            return False
        return is_image(volume) or self._scoped.allows_id(owner_of(volume) or min(listed_owners, default=None))

    def _shows_task(self, text: object) -> bool:
        """A task without one guest, such as a backup job, may name any guest or storage in its log."""
        upid = parse_upid(text)
        if upid is None:
            return False
        vmid, _, storage = upid.id.partition("@")
        return vmid.isdecimal() and self._shows({"vmid": vmid, "storage": storage, "node": upid.node})

    def _shows_acl_path(self, path: object) -> bool:
        kind, name, *_ = [*filter(None, str(path).split("/")), "", ""]
        key = {"vms": "vmid", "storage": "storage", "nodes": "node"}.get(kind)
        return key is None or self._shows({key: name})


def _subject(path: str, row: dict[str, Any]) -> dict[str, Any]:
    """The fields that say whom a row is about. The same names mean other things from list to list."""
    if path == "/storage":
        return {"storage": row.get("storage")}
    if path in ("/cluster/status", "/cluster/config/nodes"):
        return {} if row.get("type") == "cluster" else {"node": row.get("name", "?")}
    if "/replication" in path:
        return row | {"vmid": row.get("id", "?")}
    if path.startswith("/cluster/backup") and "schedule" in row:
        return {"storage": "local"} | row
    return row


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
