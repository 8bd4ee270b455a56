"""Guest IDs: whose a volume is, and which ID is free."""

import re
from collections.abc import Set
from itertools import count, islice
from typing import Annotated

from msgspec import Meta

from pve_steward.errors import StewardError
from pve_steward.pve.inventory.decisions.scope import ScopedInventory
from pve_steward.wire.reader import Reader

FIRST_ID, LAST_ID = 100, 999_999_999
GuestId = Annotated[int, Meta(ge=FIRST_ID, le=LAST_ID)]
BACKUP_OWNER = re.compile(r"backup/(?:(?:vm|ct)/([0-9]{1,9})/|vzdump-\w+-([0-9]{1,9})-|.*?-([0-9]{1,9})-)")
DISK_OWNER = re.compile(r"(?:^|/)(?:vm|base|subvol|basevol)-([0-9]{1,9})-[^/]*$|^([0-9]{1,9})/[^/]+$")


def volume_name(volume: str) -> str:
    """Without its storage."""
    return re.sub(r"^[\w.-]+:", "", volume)


def is_backup(volume: str) -> bool:
    return volume_name(volume).startswith("backup/")


def is_image(volume: str) -> bool:
    """An ISO, template, snippet or import, which belongs to no guest."""
    return volume_name(volume).startswith(("iso/", "vztmpl/", "snippets/", "import/"))


def owner_of(volume: str) -> int | None:
    """The guest that a disk or a backup belongs to, as far as its name tells."""
    if is_image(volume):
        return None
    name = volume_name(volume)
    found = BACKUP_OWNER.match(name) if is_backup(volume) else DISK_OWNER.search(name)
    return int(next(group for group in found.groups() if group)) if found else None


async def id_is_free(api: Reader, vmid: int) -> bool:
    """Unlike the inventory, this also knows the guests that the token cannot see."""
    try:
        await api.get("/cluster/nextid", int, {"vmid": vmid})
    except StewardError as error:
        if error.code == "id_taken":
            return False
        raise
    return True


async def read_next_id(api: Reader) -> int:
    return await api.get("/cluster/nextid", GuestId)


async def free_id(api: Reader, scoped: ScopedInventory, avoid: Set[int]) -> int:
    """The lowest free ID, within the ranges that `allow` names if it names any. Proxmox reserves nothing."""
    lowest = await read_next_id(api)
    candidates = (
        vmid
        for numbers in [*scoped.allowed_ranges, count(lowest)]
        for vmid in numbers
        if vmid >= FIRST_ID and vmid not in avoid and vmid not in scoped.whole.by_id
    )
    for vmid in islice(candidates, 200):
        if vmid == lowest or await id_is_free(api, vmid):
            return vmid
    raise StewardError("id_taken", f"The 200 IDs after {lowest} are taken.", "Choose an ID yourself.")
