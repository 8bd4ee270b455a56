"""Steps that delete backups, and which of them may go."""

from collections.abc import Sequence

from pve_steward.errors import StewardError, some
from pve_steward.gate.plan import EndState, Step
from pve_steward.pve.access.reads import Rights
from pve_steward.pve.backups.decisions.retention import Removal
from pve_steward.pve.backups.reads.backups import Backup, size_claimed
from pve_steward.pve.client.failures import grant_lines, grant_of
from pve_steward.pve.inventory.ids import volume_name
from pve_steward.pve.inventory.reads import Inventory
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.steps import listed_fact
from pve_steward.units import count, size_text


def amount(backups: Sequence[Backup]) -> str:
    size = size_claimed(backups)
    return count(len(backups), "backup") + ("" if size is None else f" ({size_text(size)})")


def backup_deletion(backup: Backup, reason: str, inventory: Inventory) -> Step:
    """Proxmox says OK for a name that does not exist, so only a fresh listing shows that it is gone."""
    name = volume_name(backup.volid).removeprefix("backup/")
    guest = None if backup.foreign else inventory.by_id.get(backup.vmid or 0)
    whose = f" ({guest.name})" if guest and guest.name else ""
    summary = f"delete {name}{whose}: {reason}"
    gone = listed_fact(f"{name} is gone", backup.storage, backup.volid, {"content": "backup"}, absent=True)
    return Step(
        summary,
        "DELETE",
        backup.storage.path("content", tail=backup.volid),
        end=EndState(expect=[gone], verify_last=True),
    )


async def removable(
    cluster: Cluster, doomed: Sequence[Removal], rights: Rights, *, by_configured_retention: bool
) -> list[Removal]:
    """Leaves out, with a warning, the backups of guests under `protect` and those that the token may not delete."""
    scoped = await cluster.scoped()
    owners = {removal.backup.vmid or 0 for removal in doomed}
    if guarded := {vmid for vmid in owners if not by_configured_retention and scoped.protects_id(vmid)}:
        labels = some(map(scoped.visible.label_of, sorted(guarded)))
        cluster.warnings.add_left_alone(f"Skipped {labels}: under `protect`, so only the configured retention applies.")
    doomed = [removal for removal in doomed if removal.backup.vmid not in guarded]
    refused = [backup for backup, _ in doomed if not _may_delete(rights, backup)]
    if refused:
        principal = cluster.api.principal
        path = f"/storage/{refused[0].storage.storage}"
        cure = f"{grant_of('Datastore.AllocateSpace', path, principal)} {grant_lines(principal, '/vms', 'VM.Backup')}"
        problem = f"{amount(refused)} would go, but deleting takes Datastore.AllocateSpace and VM.Backup."
        if len(refused) == len(doomed):
            raise StewardError("permission_denied", problem, cure)
        cluster.warnings.add_left_alone(
            f"Skipped the guests {some(sorted({backup.vmid or 0 for backup in refused}))}: {problem}"
        )
    return [removal for removal in doomed if _may_delete(rights, removal.backup)]


def _may_delete(rights: Rights, backup: Backup) -> bool:
    on_storage = rights.has(f"/storage/{backup.storage.storage}", "Datastore.AllocateSpace")
    return on_storage and rights.has(f"/vms/{backup.vmid}", "VM.Backup")
