"""The scope of raw reads. Where `allow` hides anything, a path that is not known to be attributable is refused."""

import re
from collections.abc import Mapping
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.pve.client.devices import storage_of
from pve_steward.pve.client.tasks import parse_upid
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.endpoints import RESOURCES
from pve_steward.pve.inventory.ids import is_image, owner_of
from pve_steward.pve.review.endpoint import Endpoint, Shows, endpoint_at, path_values
from pve_steward.pve.review.policy import out_of_scope
from pve_steward.pve.review.reach import guest_ids
from pve_steward.wire.properties import split_list

GUEST_KEYS = ("vmid", "guest", "sid", "exclude", "resources", "resource")
NODE_KEYS = ("node", "nodes", "target", "source")


class ReadScope:
    """For a scope that hides something. The nodes in the request have been matched against the visible ones."""

    def __init__(self, scoped: ScopedInventory) -> None:
        self._scoped = scoped
        self._scope = scoped.scope
        self.left_out = False

    def check(self, method: str, path: str, params: Mapping[str, Any]) -> None:
        endpoint = endpoint_at(method, path)
        hides_nodes = any(allow.nodes is not None for allow in self._scope.allows)
        if endpoint.shows is Shows.ANYONE or (endpoint.shows is Shows.OTHER_NODES and hides_nodes):
            raise out_of_scope("this answer could show hidden guests, nodes or storage that cannot be filtered out")
        named = {key: params[key] for key in (*GUEST_KEYS, "storage", "path") if key in params}
        volumes = ({"volid": volume} for volume in _each(params.get("volume")))
        if not all(map(self._shows, [named, _named_in_path(endpoint, path_values(method, path)), *volumes])):
            raise out_of_scope("it names a guest, task, storage or volume that is not allowed")

    def filter(self, method: str, path: str, answer: Any) -> Any:
        endpoint = endpoint_at(method, path)
        if answer is None or endpoint.shows not in (Shows.ROWS, Shows.ACL_PATHS):
            return answer
        if endpoint.shows is Shows.ACL_PATHS and isinstance(answer, dict):
            paths = self._rows(endpoint, [{"path": key} for key in answer])
            return {row["path"]: answer[row["path"]] for row in paths}
        rows = self._rows(endpoint, answer if isinstance(answer, list) else [answer])
        if not isinstance(answer, list) and not rows:
            raise out_of_scope("it is about a guest, node or storage that is not allowed")
        return rows if isinstance(answer, list) else rows[0]

    def _rows(self, endpoint: Endpoint, rows: list[Any]) -> list[Any]:
        about = endpoint.row_is_about
        kept = [row for row in rows if isinstance(row, dict) and self._shows(about(row) if about else row)]
        self.left_out |= len(kept) < len(rows)
        return [self._trimmed(endpoint, row) for row in kept]

    def _trimmed(self, endpoint: Endpoint, row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(row.get("members"), list):
            return row | {"members": self._rows(endpoint, row["members"])}
        if endpoint is RESOURCES and row.get("type") == "pool":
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


def _named_in_path(endpoint: Endpoint, values: Mapping[str, str]) -> dict[str, str]:
    """The guest, task, storage and volume, as the fields of a row."""
    named = {key: values[key] for key in ("upid", "storage") if key in values}
    if endpoint.guest_placeholder in values:
        named["vmid"] = values[endpoint.guest_placeholder]
    if volume := values.get("volume"):
        has_storage = re.match(r"[\w.-]+:", volume)
        named["volid"] = volume if has_storage else f"{values['storage']}:{volume}"
    return named


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
