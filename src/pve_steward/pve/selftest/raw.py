"""Proxmox's answers as they come, for holding the tools against. Only the scope is taken from the product."""

import re
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.pve.inventory.reads import Storage
from pve_steward.pve.inventory.view import Cluster
from pve_steward.selftest.run import Run, Skip
from pve_steward.wire.numbers import whole
from pve_steward.wire.reader import Json

GUEST_TYPES = {"qemu": "vm", "lxc": "container"}
GUEST_KINDS = tuple(GUEST_TYPES)
REFUSED_PRIVILEGES = re.compile(r"Permission check failed \((/[^,]*), ([\w.|,]+)\)")


class Raw:
    def __init__(self, run: Run, scoped: ScopedInventory, rights: Rights) -> None:
        self._run = run
        self.scoped = scoped
        """As it was when the test began."""
        self.rights = rights

    @classmethod
    async def of(cls, run: Run) -> "Raw":
        cluster: Cluster = run.view()
        return cls(run, await cluster.scoped(), await cluster.rights())

    async def get(self, path: str, **params: Any) -> Any:
        return (await self._run.view().api.envelope(path, Any, params)).data

    async def resources(self, *kinds: str) -> list[Json]:
        """The rows of /cluster/resources that `allow` leaves."""
        scope = self.scoped.scope
        scoped = await self._run.view().scoped() if scope.hides_guests and kinds == GUEST_KINDS else self.scoped
        only = "vm" if kinds == GUEST_KINDS else kinds[0]
        return [
            row
            for row in await self.get("/cluster/resources", type=only)
            if scope.allows_node(row["node"])
            and ("storage" not in row or scope.allows_storage(row["storage"]))
            and ("vmid" not in row or scoped.allows_id(int(row["vmid"])))
        ]

    async def online_nodes(self) -> set[str]:
        return {row["node"] for row in await self.resources("node") if row["status"] == "online"}

    async def volumes(self, storage: Storage, **only: Any) -> list[Json]:
        rows: list[Json] = await self.get(storage.path("content"), **only)
        # Asked for one guest's, Proxmox still lists every import and snippet.
        return [row for row in rows if "vmid" not in only or whole(row.get("vmid")) == only["vmid"]]

    async def backups(self, storage: Storage) -> list[Json]:
        """Those in scope. A token that may not manage them all is shown them only in the prune preview."""
        path = f"/storage/{storage.storage}"
        rows = await self.volumes(storage, content="backup")
        may_back_up = self.rights.has_everywhere("/vms", "VM.Backup")
        if not self.rights.has(path, "Datastore.AllocateSpace" if may_back_up else "Datastore.Allocate"):
            if storage.plugintype == "pbs":
                raise Skip(f"the token may not manage the backups on {storage.label}, so Proxmox does not list them")
            rows += await self.get(storage.path("prunebackups"), **{"prune-backups": "keep-all=1"})
        return [
            row for row in {row["volid"]: row for row in rows}.values() if self.scoped.allows_id(whole(row.get("vmid")))
        ]

    async def has_schema(self) -> bool:
        cluster: Cluster = self._run.view()
        try:
            return bool(cluster.target.schema_file or await cluster.api.api_viewer())
        except StewardError as error:
            if error.code == "not_found":
                return False
            raise

    def is_excused(self, error: StewardError) -> bool:
        """Whether the config or the token's known rights explain this refusal. Any other error is a failure."""
        if error.code in ("out_of_scope", "protected"):
            scope = self.scoped.scope
            return scope.is_limited or any(allow.actions is not None for allow in scope.allows)
        if refused := REFUSED_PRIVILEGES.search(error.message):
            path, privileges = refused.groups()
            return not all(self.rights.has(path, each) for each in re.split("[|,]", privileges))
        return False


def guest_path(row: Json) -> str:
    return f"/nodes/{row['node']}/{row['type']}/{row['vmid']}"


def has_size(storage: Json) -> bool:
    return bool(storage.get("maxdisk")) and "disk" in storage
