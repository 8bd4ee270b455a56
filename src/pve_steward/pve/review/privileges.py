"""Tells before anyone approves a plan that Proxmox will refuse it. Only each request's main privilege is checked."""

from collections.abc import Sequence

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import Step
from pve_steward.pve.access.reads import read_rights
from pve_steward.pve.client.failures import grant_of
from pve_steward.pve.review.endpoint import endpoint_of, path_values
from pve_steward.wire.reader import Reader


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
    return None
