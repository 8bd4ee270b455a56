"""What a raw write destroys of one guest: the guest itself, its disks or its snapshots."""

from pve_steward.changes.reach import guest_ids
from pve_steward.changes.risk import is_set
from pve_steward.cluster.backups import read_backups
from pve_steward.cluster.guests import Disk, disks_of, read_config, read_snapshots
from pve_steward.cluster.ids import owner_of
from pve_steward.cluster.inventory import Guest, split_list
from pve_steward.cluster.units import count, utc
from pve_steward.cluster.volumes import DISKS, read_volumes
from pve_steward.proxmox.properties import volume_of
from pve_steward.proxmox.reader import Json
from pve_steward.tools.api_losses.loss import Harm, Loss, Request, of_guests
from pve_steward.tools.api_losses.power import HARD_STOP, running


async def guest_deletion(request: Request) -> list[Loss]:
    guest = request.guest
    if guest is None:
        return []
    losses = [Loss(Harm.DATA, f"destroys {guest.label}"), *await _contents(request, guest)]
    if is_set(request.params.get("destroy-unreferenced-disks")):
        losses += await _unreferenced_disks(request, guest)
    if is_set(request.params.get("force")):
        losses += await _hard_stop(request, guest)
    return [*losses, await _last_backup(request, guest)]


async def overwrite(request: Request) -> list[Loss]:
    ids = guest_ids(request.params.get("vmid")) if is_set(request.params.get("force")) else set()
    guest = request.inventory.by_id.get(min(ids, default=0))
    if guest is None:
        return []
    losses = [Loss(Harm.DATA, f"overwrites {guest.label}"), *await _contents(request, guest)]
    if guest.kind == "qemu":
        losses.append(Loss(Harm.NOTE, "of those disks, one that the backup does not replace is kept as unused"))
    if is_set(request.params.get("start")) or is_set(request.params.get("live-restore")):
        losses.append(Loss(Harm.NOTE, f"starts {guest.label} afterwards"))
    return [*losses, await _last_backup(request, guest)]


async def remote_migration(request: Request) -> list[Loss]:
    guest = request.guest
    if guest is None:
        return []
    if not is_set(request.params.get("delete")):
        return [Loss(Harm.SERVICE, f"moves {guest.label} to another cluster, and leaves it stopped here")]
    moved = Loss(Harm.DATA, f"moves {guest.label} to another cluster, and destroys it here")
    return [moved, *await _contents(request, guest)]


async def rollback(request: Request) -> list[Loss]:
    guest, name = request.guest, request.path.split("/")[-2]
    if guest is None:
        return []
    snapshot = next((each for each in await read_snapshots(request.cluster.api, guest) if each.name == name), None)
    taken = f" of {utc(snapshot.snaptime)}" if snapshot and snapshot.snaptime else ""
    lost = Loss(Harm.DATA, f"discards all that {guest.label} wrote since snapshot {name}{taken}")
    stop = await _hard_stop(request, guest)
    runs_afterwards = is_set(request.params.get("start")) or (snapshot is not None and snapshot.vmstate)
    if runs_afterwards:
        return [lost, *stop, Loss(Harm.NOTE, "starts it afterwards")]
    return [lost, *stop, Loss(Harm.NOTE, "leaves it stopped")]


async def snapshot_deletion(request: Request) -> list[Loss]:
    guest = request.guest
    return [Loss(Harm.DATA, f"destroys snapshot {request.last_segment} of {guest.label}")] if guest else []


async def disk_removal(request: Request) -> list[Loss]:
    """By `unlink`, or by an edit that deletes a disk's key or puts another volume under it."""
    guest, params = request.guest, request.params
    if guest is None:
        return []
    config, removed = await request.config(guest), split_list(params.get("idlist", params.get("delete")))
    losses = []
    for disk in disks_of(config):
        is_replaced = disk.key in params and volume_of(params[disk.key]) != disk.volume
        if (disk.key not in removed and not is_replaced) or (disk.is_cdrom and not disk.is_cloud_init):
            continue
        is_freed = disk.is_cloud_init or (disk.key in removed and (disk.is_unused or is_set(params.get("force"))))
        if is_freed and _is_own(disk, guest):
            losses.append(Loss(Harm.DATA, f"destroys {_named(disk)} of {guest.label}"))
        else:
            losses.append(Loss(Harm.SERVICE, f"detaches {_named(disk)} from {guest.label}, and keeps its data"))
    if "vmstate" in removed and "vmstate" in config:
        losses.append(Loss(Harm.DATA, f"destroys {config['vmstate']}, the memory of hibernated {guest.label}"))
    return losses


async def disk_move(request: Request) -> list[Loss]:
    guest, params = request.guest, request.params
    if guest is None:
        return []
    key = params.get("disk", params.get("volume"))
    disk = next((_named(disk) for disk in disks_of(await request.config(guest)) if disk.key == key), str(key))
    if receivers := guest_ids(params.get("target-vmid")):
        return [Loss(Harm.SERVICE, f"takes {disk} from {guest.label} and gives it to {request.label(min(receivers))}")]
    if is_set(params.get("delete")):
        return [Loss(Harm.DATA, f"destroys {disk} of {guest.label} once it is copied")]
    return []


def _is_own(disk: Disk, guest: Guest) -> bool:
    """Proxmox leaves ISOs, host paths and borrowed volumes. A name that tells no owner may be the guest's."""
    is_iso = disk.is_cdrom and not disk.is_cloud_init
    return bool(disk.storage) and not is_iso and owner_of(disk.volume) in (guest.vmid, None)


def _named(disk: Disk) -> str:
    size = disk.properties.get("size")
    return f"{disk.volume} ({disk.key}, {size})" if size else f"{disk.volume} ({disk.key})"


async def _own_disks(request: Request, guest: Guest) -> dict[str, str]:
    """By volume. A disk that is pending, or whose removal is, goes too."""
    configs: list[Json] = [await read_config(request.cluster.api, guest), await request.config(guest)]
    return {disk.volume: _named(disk) for config in configs for disk in disks_of(config) if _is_own(disk, guest)}


async def _contents(request: Request, guest: Guest) -> list[Loss]:
    disks = sorted((await _own_disks(request, guest)).values())
    snapshots = sorted(snapshot.name for snapshot in await read_snapshots(request.cluster.api, guest))
    parts = {"disk": disks, "snapshot": snapshots}
    return [Loss(Harm.DATA, f"destroys its {count(len(names), noun)}", names) for noun, names in parts.items() if names]


async def _unreferenced_disks(request: Request, guest: Guest) -> list[Loss]:
    volumes, own = await read_volumes(request.cluster, DISKS, node=guest.node), await _own_disks(request, guest)
    stray = sorted(each.volid for each in volumes.found if each.vmid == guest.vmid and each.volid not in own)
    losses = [Loss(Harm.DATA, f"destroys {count(len(stray), 'more disk')} with its ID", stray)] if stray else []
    if unseen := sorted(storage.label for storage in volumes.unseen):
        losses.append(Loss(Harm.DATA, "destroys any other disk with its ID, which could not be named on", unseen))
    return losses


async def _hard_stop(request: Request, guest: Guest) -> list[Loss]:
    return of_guests(Harm.SERVICE, HARD_STOP, await running(request, [guest]))


async def _last_backup(request: Request, guest: Guest) -> Loss:
    backups = await read_backups(request.cluster, guests=[str(guest.vmid)])
    if backup := backups.newest(guest.vmid):
        return Loss(Harm.NOTE, f"its last backup is {backup.volid}")
    return Loss(Harm.DATA, f"no backup of it {'exists' if backups.complete else 'could be seen'}")
