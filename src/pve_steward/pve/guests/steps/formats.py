"""Giving a VM's new disks their format."""

import re

from pve_steward.pve.guests.decisions.edits import Edit
from pve_steward.pve.guests.decisions.formats import new_disk_format, new_disks_without_format
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.ha.reads import read_version
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.abilities import ByStorage
from pve_steward.pve.storage.reads.abilities import read_abilities

FIRST_VERSION_WITH_TPM_FORMATS = (9, 1)


async def choose_formats(cluster: Cluster, edit: Edit, abilities: ByStorage | None = None) -> None:
    """For each disk that the edit allocates without saying in which format."""
    if edit.kind != "qemu":
        return
    disks = new_disks_without_format(GuestConfig({key: value for key, value in edit.changes.items() if value}))
    if not disks:
        return
    if abilities is None:
        abilities = await read_abilities(cluster)
    for disk in disks:
        format = new_disk_format(disk, abilities.get(str(disk.storage)), edit.result)
        if format and await takes_a_format(cluster, disk.key):
            edit.merge(disk.key, {"format": format})


async def takes_a_format(cluster: Cluster, key: str) -> bool:
    """On older versions a TPM's state is always raw."""
    if not key.startswith("tpmstate"):
        return True
    version = tuple(int(number) for number in re.findall(r"\d+", await read_version(cluster.api)))
    return version >= FIRST_VERSION_WITH_TPM_FORMATS
