"""Copying a volume that is not in use to another node. Both storages must know a stream for it."""

from ..errors import ApiError
from ..state.storage import FILE_TYPES, Storage


def check_transfer(source: Storage, target: Storage, format: str, with_snapshots: bool) -> None:
    if source.type != target.type and format not in target.formats:
        raise ApiError(f"unsupported format '{format}' for storage type {target.type}")
    # Such a source is sent from a snapshot that is taken for the purpose.
    from_snapshot = source.type == "zfspool" or (source.type == "btrfs" and with_snapshots)
    exported = _stream(source, format, with_snapshots, from_snapshot)
    if exported is None or exported != _stream(target, format, with_snapshots, from_snapshot):
        raise ApiError(f"cannot migrate from storage type '{source.type}' to '{target.type}'")


def _stream(storage: Storage, format: str, with_snapshots: bool, from_snapshot: bool) -> str | None:
    if storage.type in ("zfspool", "zfs"):
        return "zfs"
    if from_snapshot:
        return "btrfs" if storage.type == "btrfs" and format in ("raw", "subvol") else None
    if with_snapshots:
        return f"{format}+size" if storage.type in FILE_TYPES and format in ("qcow2", "vmdk") else None
    return "tar+size" if format == "subvol" else "raw+size"
