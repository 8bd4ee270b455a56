"""Tells before anyone approves a plan that Proxmox will refuse it. Only each request's main privilege is checked."""

from collections.abc import Sequence

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import Step
from pve_steward.pve.access.reads import read_rights
from pve_steward.pve.client.failures import grant_of
from pve_steward.pve.review.endpoint import endpoint_of, path_values
from pve_steward.pve.review.risk import pattern
from pve_steward.wire.reader import Reader

GUEST = "N/(?:qemu|lxc)/(?P<vmid>[0-9]+)"
CONFIG = " ".join(f"VM.Config.{part}" for part in "Options CPU Memory Disk Network CDROM Cloudinit HWType".split())
# The path on which any one of the privileges is needed.
_TABLE = {
    rf"POST {GUEST}/status/\w+": "/vms/{vmid} VM.PowerMgmt",
    rf"POST {GUEST}/snapshot/[^/]+/rollback": "/vms/{vmid} VM.Snapshot VM.Snapshot.Rollback",
    rf"(POST|DELETE) {GUEST}/snapshot(/[^/]+)?": "/vms/{vmid} VM.Snapshot",
    rf"POST {GUEST}/migrate": "/vms/{vmid} VM.Migrate",
    rf"POST {GUEST}/clone": "/vms/{vmid} VM.Clone",
    rf"(PUT|POST) {GUEST}/config": f"/vms/{{vmid}} {CONFIG}",
    rf"(PUT|POST) {GUEST}/(resize|move_disk|move_volume)": "/vms/{vmid} VM.Config.Disk",
    rf"DELETE {GUEST}": "/vms/{vmid} VM.Allocate",
    rf"POST {GUEST}/template": "/vms/{vmid} VM.Allocate",
    r"POST N/(qemu|lxc)": "/vms/{vmid} VM.Allocate VM.Backup",
    r"POST N/vzdump": "/storage/{storage} Datastore.AllocateSpace",
    r"DELETE N/storage/(?P<storage>[^/]+)/content/.+": "/storage/{storage} Datastore.Allocate Datastore.AllocateSpace",
    r"POST N/storage/(?P<storage>[^/]+)/download-url": "/storage/{storage} Datastore.AllocateTemplate",
    r"POST N/aplinfo": "/storage/{storage} Datastore.AllocateTemplate",
    r"POST /nodes/(?P<node>[^/]+)/status": "/nodes/{node} Sys.PowerMgmt",
    r"\w+ /cluster/backup(/[^/]+)?": "/ Sys.Modify",
}
RULES = [(pattern(request), needs.split()) for request, needs in _TABLE.items()]


async def lacking_privileges(api: Reader, steps: Sequence[Step]) -> list[str]:
    """A warning for each, with its cure. A guest that is created into a pool gets that pool's rights."""
    pooled = {f"/vms/{step.params.get('newid', step.params.get('vmid'))}" for step in steps if step.params.get("pool")}
    needed = {need: None for step in steps if (need := _need_of(step)) and need[0] not in pooled}
    try:
        rights = await read_rights(api) if needed else None
    except StewardError:
        return []
    lacking: dict[str, list[str]] = {}
    for path, *privileges in needed:
        if rights and not any(rights.has(path, privilege) for privilege in privileges):
            lacking.setdefault(privileges[0], []).append(path)
    return [
        f"Proxmox will refuse this: the token lacks {privilege} on {some(paths, 5)}. "
        + grant_of(privilege, paths[0], api.principal)
        for privilege, paths in lacking.items()
    ]


def _need_of(step: Step) -> tuple[str, ...] | None:
    if need := endpoint_of(step).privilege:
        try:
            return need.path.format_map(step.params | path_values(step.method, step.path)), *need.any_of
        except KeyError:
            return None
    for rule, (path, *privileges) in RULES:
        if found := rule.fullmatch(f"{step.method} {step.path}"):
            try:
                return path.format_map(step.params | found.groupdict()), *privileges
            except KeyError:
                return None
    return None
