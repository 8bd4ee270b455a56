"""What each type of storage can do with a guest's disks. Of a type that is not listed, Proxmox is left to judge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

RAW, QCOW2, VMDK, SUBVOL = "raw", "qcow2", "vmdk", "subvol"


@dataclass(frozen=True)
class Abilities:
    """Most depend on the disk's format, so they list the formats for which they hold."""

    formats: Collection[str] = (RAW,)
    snapshots: Collection[str] = ()
    snapshot_copies: Collection[str] = ()
    """A VM can be cloned from a snapshot."""
    linked_clones: Collection[str] = ()
    streams: Mapping[str, str] = field(default_factory=dict)
    """How a disk that is not in use is sent to another node. Both ends must use the same stream."""
    snapshot_streams: Mapping[str, str] = field(default_factory=dict)
    """The same for a disk with snapshots."""
    links_containers: bool = True
    rolls_back_only_to_newest: bool = False
    replicates: bool = False
    allows_io_uring: bool = True
    clones_cloud_init_as_qcow2: bool = True
    chains_snapshots: bool = False
    """Each snapshot is a volume of its own, which no migration takes along."""
    own_format: str | None = field(default=None, compare=False)
    """The storage's `format` setting."""


_PLAIN = {RAW: "raw+size"}
_ZFS = {RAW: "zfs", SUBVOL: "zfs"}
_FILES = Abilities(
    formats=(RAW, QCOW2, VMDK),
    snapshots=(QCOW2,),
    snapshot_copies=(QCOW2,),
    linked_clones=(RAW, QCOW2, VMDK),
    links_containers=False,
    streams={**_PLAIN, QCOW2: "qcow2+size", VMDK: "vmdk+size"},
    snapshot_streams={QCOW2: "qcow2+size"},
)
_THIN = Abilities(snapshots=(RAW,), snapshot_copies=(RAW,), linked_clones=(RAW,), streams=_PLAIN)
_ZFS_POOL = Abilities(
    formats=(RAW, SUBVOL),
    snapshots=(RAW, SUBVOL),
    linked_clones=(RAW, SUBVOL),
    streams=_ZFS,
    snapshot_streams=_ZFS,
    rolls_back_only_to_newest=True,
    replicates=True,
)
BY_TYPE: Mapping[str, Abilities] = {
    "dir": replace(_FILES, formats=(RAW, QCOW2, VMDK, SUBVOL), streams={**_FILES.streams, SUBVOL: "tar+size"}),
    "nfs": _FILES,
    "cifs": replace(_FILES, allows_io_uring=False),
    "glusterfs": _FILES,
    "btrfs": Abilities(
        formats=(RAW, SUBVOL),
        snapshots=(RAW, SUBVOL, QCOW2),
        snapshot_copies=(RAW, SUBVOL, QCOW2),
        linked_clones=(RAW, SUBVOL, QCOW2, VMDK),
        streams={**_PLAIN, SUBVOL: "tar+size"},
        snapshot_streams={RAW: "btrfs", SUBVOL: "btrfs"},
    ),
    "lvm": Abilities(
        snapshots=(QCOW2,),
        snapshot_copies=(QCOW2,),
        streams=_PLAIN,
        allows_io_uring=False,
        clones_cloud_init_as_qcow2=False,
    ),
    "lvmthin": _THIN,
    "rbd": _THIN,
    "zfspool": _ZFS_POOL,
    "zfs": replace(_ZFS_POOL, formats=(RAW,), replicates=False),
    "iscsi": Abilities(),
    "iscsidirect": Abilities(),
}
TAKES_SNAPSHOTS = frozenset(name for name, abilities in BY_TYPE.items() if RAW in abilities.snapshots)
"""The types that take snapshots of any disk, a container's too."""

ByStorage = Mapping[str, Abilities]
"""By the storage's name, without those that are hidden from the token or of an unknown type."""


def abilities_of(type: str, own_format: str | None, chains_snapshots: bool) -> Abilities:
    abilities = replace(BY_TYPE[type], own_format=own_format)
    if not chains_snapshots:
        return abilities
    formats = {*abilities.formats, QCOW2}
    return replace(abilities, formats=formats, chains_snapshots=True, rolls_back_only_to_newest=True)


def format_of(volume: str) -> str:
    name = volume.partition(":")[2].rpartition("/")[2]
    if name.startswith(("subvol-", "basevol-")):
        return SUBVOL
    return name.rpartition(".")[2] if name.endswith((".qcow2", ".vmdk")) else RAW


def can_send(source: Abilities, target: Abilities, format: str, with_snapshots: bool) -> bool:
    if with_snapshots:
        sent, taken = source.snapshot_streams.get(format), target.snapshot_streams.get(format)
    else:
        sent, taken = source.streams.get(format), target.streams.get(format)
    return sent is not None and sent == taken
