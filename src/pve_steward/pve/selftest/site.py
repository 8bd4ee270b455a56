"""Where the throwaway guests go, and under which IDs. Nothing is made that could not be removed again."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from pve_steward.errors import StewardError, invalid
from pve_steward.pve.guests.decisions.placement import free_space, makes_disks
from pve_steward.pve.guests.steps.creation import new_guest
from pve_steward.pve.inventory.ids import FIRST_ID, id_is_free
from pve_steward.pve.inventory.reads import Storage
from pve_steward.pve.selftest.marks import new_mark
from pve_steward.pve.selftest.raw import Raw
from pve_steward.selftest.run import Choices, Run, Skip
from pve_steward.units import GIB
from pve_steward.wire.numbers import whole
from pve_steward.wire.properties import split_list

# Each is the end of a guest's name. The third is the name that restore_backup gives a copy.
ROLES = ("vm", "clone", "vm-restored", "new")
# Far from the IDs that people give, and so many that two runs do not meet.
USUAL_IDS = range(900_000, 1_000_000)
IDS_TO_TRY = 40


@dataclass(frozen=True)
class Site:
    mark: str
    ids: dict[str, int]
    """By role."""
    disks: Storage
    backups: Storage | None
    other_disks: Storage | None
    """On the node that the VM migrates to."""

    @property
    def node(self) -> str:
        return self.disks.node

    def name(self, role: str) -> str:
        return f"{self.mark}-{role}"


async def choose_site(run: Run, raw: Raw, choices: Choices) -> Site:
    _check_may_remove(run, raw)
    mark = new_mark()
    disks = _disk_storage(raw, choices)
    others = (each for each in _disk_storages(raw) if each.node != disks.node)
    other = min(others, key=lambda each: each.storage != disks.storage, default=None)
    backups = _backup_storage(raw, disks.node)
    used = [each for each in (disks, other, backups) if each]
    return Site(mark, await _unused_ids(run, raw, mark, used), disks, backups, other)


def _check_may_remove(run: Run, raw: Raw) -> None:
    access = run.view().access
    if access != "full":
        raise Skip(f'access is {access}, so the guests could not be deleted again. That takes access = "full"')
    if run.toolbox.settings.approval == "operator":
        raise Skip('with approval = "operator" the clean-up would wait for an operator, even after Ctrl-C')
    run.need_tools("write_api", "delete_guests")
    for action in ("create", "delete"):
        if not raw.scoped.scope.allows_action(action):
            raise Skip(f"`allow.actions` leaves out {action}")


def _disk_storages(raw: Raw) -> list[Storage]:
    online = {node.node for node in raw.scoped.visible.nodes if node.status == "online"}
    return [
        storage
        for storage in raw.scoped.visible.storages
        if storage.node in online
        and _has_room(storage, "images")
        and makes_disks(storage)
        and raw.rights.has(f"/storage/{storage.storage}", "Datastore.AllocateSpace")
    ]


def _has_room(storage: Storage, content: str) -> bool:
    return storage.is_available and storage.holds(content) and (free_space(storage) or 0) > GIB


def _disk_storage(raw: Raw, choices: Choices) -> Storage:
    inventory = raw.scoped.visible
    node = inventory.node(choices.node).node if choices.node else None
    usable = [each for each in _disk_storages(raw) if node in (None, each.node)]
    if choices.storage:
        named = inventory.storages_named(choices.storage, node)[0]
        usable = [each for each in usable if each.storage == named.storage]
        if not usable:
            needs = "It must hold VM disks, be online with 1 GiB free, and grant the token Datastore.AllocateSpace."
            raise invalid(f"{named.storage} cannot take the test's disks.", needs)
    if not usable:
        raise Skip("no storage for VM disks has 1 GiB free and grants the token Datastore.AllocateSpace")
    # Plain LVM takes no snapshots, and a shared storage spares the migration a copy.
    return max(usable, key=lambda each: (each.plugintype != "lvm", each.shared, free_space(each) or 0))


def _backup_storage(raw: Raw, node: str) -> Storage | None:
    """Never a backup server: whether it lets Proxmox delete a backup shows only once that is too late."""
    usable = [
        storage
        for storage in raw.scoped.visible.storages
        if storage.node == node
        and _has_room(storage, "backup")
        and storage.plugintype != "pbs"
        and raw.rights.has(f"/storage/{storage.storage}", "Datastore.AllocateSpace")
    ]
    return max(usable, key=lambda each: free_space(each) or 0, default=None)


async def _unused_ids(run: Run, raw: Raw, mark: str, used: list[Storage]) -> dict[str, int]:
    """A new guest would inherit whatever still bears its ID, and deleting it would take that along."""
    named = await _ids_in_settings(raw)
    candidates = islice((vmid for vmid in _candidates(raw) if vmid not in named), IDS_TO_TRY)
    nodes = {storage.node for storage in used}
    ids: dict[str, int] = {}
    for role in ROLES:
        for vmid in candidates:
            _check_may_own(raw, vmid, f"{mark}-{role}", nodes)
            if await id_is_free(run.view().api, vmid) and not await _has_remains(raw, vmid, used):
                ids[role] = vmid
                break
        else:
            raise Skip(f"fewer than {len(ROLES)} of the allowed IDs are free of all that a former guest leaves")
    return ids


def _candidates(raw: Raw) -> Iterator[int]:
    ranges = raw.scoped.allowed_ranges or [USUAL_IDS[random.randrange(len(USUAL_IDS) - 1000) :]]
    return (vmid for vmid in chain(*ranges) if vmid >= FIRST_ID and vmid not in raw.scoped.whole.by_id)


def _check_may_own(raw: Raw, vmid: int, name: str, nodes: set[str]) -> None:
    for privilege in ("VM.Allocate", "VM.Audit"):
        if not raw.rights.has(f"/vms/{vmid}", privilege):
            raise Skip(f"the token lacks {privilege} on /vms")
    for node in nodes:
        guest = new_guest("qemu", vmid, node, name)
        if not raw.scoped.allows(guest):
            raise Skip(f'`allow` leaves out a VM {guest.label}. Allow "selftest-*", or a range of IDs')
        if raw.scoped.protects(guest):
            raise Skip(f"`protect` covers {guest.label} on {node}, so it could not be deleted again")


async def _ids_in_settings(raw: Raw) -> set[int | None]:
    """Those that an ACL, a backup job, HA or a replication job names."""
    words = [path.removeprefix("/vms/") for path in raw.rights.by_path]
    fields = {
        "/access/acl": ["path"],
        "/cluster/backup": ["vmid", "exclude"],
        "/cluster/ha/resources": ["sid"],
        "/cluster/replication": ["guest"],
    }
    for path, names in fields.items():
        try:
            rows = await raw.get(path)
        except StewardError as error:
            # Nobody has named a random ID. One from a range that people use may well be.
            if error.code != "permission_denied" or raw.scoped.allowed_ranges:
                raise
        else:
            words += [word for row in rows for name in names for word in split_list(str(row.get(name, "")))]
    return {whole(word.replace(":", "/").rpartition("/")[2]) for word in words}


async def _has_remains(raw: Raw, vmid: int, used: list[Storage]) -> bool:
    firewall = f"/nodes/{used[0].node}/qemu/{vmid}/firewall"
    if set(await raw.get(f"{firewall}/options")) - {"digest"}:
        return True
    for part in ("rules", "aliases", "ipset"):
        if await raw.get(f"{firewall}/{part}"):
            return True
    for storage in {each.label: each for each in used}.values():
        if await raw.volumes(storage, vmid=vmid):
            return True
    # The test touches no other storage, so one that cannot be listed is no obstacle.
    for storage in raw.scoped.visible.distinct_storages:
        is_near = storage.shared or storage.node in {each.node for each in used}
        if is_near and storage.is_available and storage.label not in {each.label for each in used}:
            with contextlib.suppress(StewardError):
                if await raw.volumes(storage, vmid=vmid):
                    return True
    return False
