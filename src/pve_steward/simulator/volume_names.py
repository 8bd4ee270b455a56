"""What a volume's name says, and who may therefore touch it."""

import re
from typing import NamedTuple

from .errors import ApiError
from .privileges import Rights
from .state.storage import FILE_TYPES, Storage

_ARCHIVE = r"\.(tgz|(tar|vma)(\.(gz|lzo|zst|bz2))?)"
STANDARD_BACKUP = re.compile(
    rf"backup/vzdump-(lxc|openvz|qemu)-[1-9]\d{{2,8}}-\d{{4}}(_\d\d){{2}}-\d\d(_\d\d){{2}}{_ARCHIVE}"
)
SUFFIXES = {"iso": r"\.(?i:iso|img)", "vztmpl": r"\.(?i:tar(\.(gz|xz|zst|bz2))?)", "import": r"\.(ova|qcow2|raw|vmdk)"}
_FILES = {
    "images": r"(\d+/\S+/)?(?P<owner>\d+)/[^/\s]+\.(raw|qcow2|vmdk|subvol)",
    "backup": rf"backup/(vzdump-(openvz|lxc|qemu)-(?P<owner>\d+)-)?[^/]+{_ARCHIVE}",
    "snippets": r"snippets/[^/]+",
} | {content: rf"{content}/[^/]+{suffix}" for content, suffix in SUFFIXES.items()}
_SNAPSHOTS = {"backup": r"backup/(vm|ct)/(?P<owner>\d+)/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"}
_BLOCKS = {"images": r"(base\S+/)?(vm|base|subvol|basevol)-(?P<owner>\d+)-\S+"}
_PLUGINS = {"pbs": "PBS", "zfspool": "zfs", "lvmthin": "lvm"}


class Parsed(NamedTuple):
    content: str
    owner: int | None


def parse(storage: Storage, name: str) -> Parsed:
    on_files = storage.type in FILE_TYPES
    if on_files:
        patterns = _FILES
    elif storage.type == "pbs":
        patterns = _SNAPSHOTS
    else:
        patterns = _BLOCKS
    for content, pattern in patterns.items():
        if match := re.fullmatch(pattern, name):
            owner = match.groupdict().get("owner")
            return Parsed(content, int(owner) if owner else None)
    plugin = "directory" if on_files else _PLUGINS.get(storage.type, storage.type)
    raise ApiError(f"unable to parse {plugin} volume name '{name}'")


def check_access(rights: Rights, storage: Storage, name: str) -> None:
    content, owner = parse(storage, name)
    path = f"/storage/{storage.name}"
    if rights.has(path, "Datastore.Allocate"):
        return
    if content in SUFFIXES:
        rights.require(path, "Datastore.AllocateSpace", "Datastore.Audit", any_of=True)
    elif owner:
        rights.require(path, "Datastore.AllocateSpace" if content == "backup" else "Datastore.Audit")
        rights.require(f"/vms/{owner}", "VM.Backup" if content == "backup" else "VM.Config.Disk")
    else:
        raise ApiError(f"missing privileges to access {storage.name}:{name}")


def listed_id(storage: Storage, name: str) -> str:
    """File names are bytes to Proxmox, which sends them as if they were Latin-1."""
    return f"{storage.name}:{name if name.isascii() else name.encode().decode('latin-1')}"
