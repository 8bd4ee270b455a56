"""Proxmox silently leaves out of a list whatever the token lacks a privilege on. These are those lists."""

import re
from typing import NamedTuple


class Sight(NamedTuple):
    of: str
    root: str
    privilege: str
    """It shows all of them if the token has it on everything below `root`."""


GUESTS = Sight("guests", "/vms", "VM.Audit")
STORAGES = Sight("storages", "/storage", "Datastore.Audit")
POOLS = Sight("pools", "/pool", "Pool.Audit")
BRIDGES = Sight("bridges and networks", "/sdn", "SDN.Audit")

FILTERED_LISTS = {
    GUESTS: r"/cluster/(resources|replication)|/nodes/[^/]+/(qemu|lxc|replication)",
    STORAGES: r"/cluster/resources|(/nodes/[^/]+)?/storage",
    POOLS: r"/pools",
    BRIDGES: r"/nodes/[^/]+/(network|sdn/zones)|/cluster/sdn/(zones|vnets|controllers|ipams|dns)",
    Sight("users and their rights", "/access", "Sys.Audit"): r"/access/(users|groups|acl|tfa)",
    Sight("mappings", "/mapping", "Mapping.Audit"): r"/cluster/mapping/(dir|pci|usb)",
    Sight("tasks of others", "/nodes", "Sys.Audit"): r"(/cluster|/nodes/[^/]+)/tasks",
}


def sights_for(path: str) -> list[Sight]:
    return [sight for sight, paths in FILTERED_LISTS.items() if re.fullmatch(paths, path)]
