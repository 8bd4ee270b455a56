"""What a raw write destroys of one guest: the guest itself, its disks or its snapshots."""

from pve_steward.pve.backups.reads.backups import read_backups
from pve_steward.pve.guests.guest_config import Disk
from pve_steward.pve.guests.losses.power import HARD_STOP, running
from pve_steward.pve.guests.reads.disk_loss import backup_to_cite
from pve_steward.pve.guests.reads.guest import read_config, read_snapshots
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.review.loss import Harm, Loss, Request, of_guests
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.storage.reads.holdings import GuestConfigs
from pve_steward.pve.storage.reads.ownership import OwnedDisk, Ownership
from pve_steward.pve.storage.reads.volumes import DISKS, read_volumes
from pve_steward.units import utc
from pve_steward.wire.properties import is_set, split_list


async def guest_deletion(request: Request) -> list[Loss]:
    guest = request.guest
    if guest is None:
        return []
    losses = [await _with_contents(request, guest, f"destroys {guest.label}")]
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
    losses = [await _with_contents(request, guest, f"overwrites {guest.label}")]
    if guest.kind == "qemu":
        losses.append(Loss(Harm.NOTE, f"keeps as unused any disk of {guest.label} that the backup does not replace"))
    if is_set(request.params.get("start")) or is_set(request.params.get("live-restore")):
        losses.append(Loss(Harm.NOTE, f"starts {guest.label} afterwards"))
    return [*losses, await _last_backup(request, guest)]


async def remote_migration(request: Request) -> list[Loss]:
    guest = request.guest
    if guest is None:
        return []
    if not is_set(request.params.get("delete")):
        return [Loss(Harm.SERVICE, f"moves {guest.label} to another cluster, and leaves it stopped here")]
    return [await _with_contents(request, guest, f"moves {guest.label} to another cluster, and destroys it here")]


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
        return [lost, *stop, Loss(Harm.NOTE, f"starts {guest.label} afterwards")]
    return [lost, *stop, Loss(Harm.NOTE, f"leaves {guest.label} stopped")]


async def snapshot_deletion(request: Request) -> list[Loss]:
    guest = request.guest
    return [Loss(Harm.DATA, f"destroys snapshot {request.last_segment} of {guest.label}")] if guest else []


async def disk_removal(request: Request) -> list[Loss]:
    guest, params = request.guest, request.params
    removed = split_list(params.get("idlist", params.get("delete")))
    if guest is None or not removed:
        return []
    config, losses = await request.config(guest), []
    own = {disk.volume for disk in await _own_disks(request, guest)}
    for disk in config.disks:
        if disk.key not in removed or disk.is_cdrom:
            continue
        if disk.volume in own and (disk.is_unused or is_set(params.get("force"))):
            losses.append(Loss(Harm.DATA, f"destroys {_named(disk)} of {guest.label}"))
        else:
            losses.append(Loss(Harm.SERVICE, f"detaches {_named(disk)} from {guest.label}, and keeps its data"))
    if "vmstate" in removed and config.vmstate is not None:
        losses.append(Loss(Harm.DATA, f"destroys {config.vmstate}, the memory of hibernated {guest.label}"))
    return losses


async def disk_move(request: Request) -> list[Loss]:
    guest, params = request.guest, request.params
    if guest is None:
        return []
    key = params.get("disk", params.get("volume"))
    config = await request.config(guest)
    disk = next((_named(disk) for disk in config.disks if disk.key == key), str(key))
    if receivers := guest_ids(params.get("target-vmid")):
        return [Loss(Harm.SERVICE, f"takes {disk} from {guest.label} and gives it to {request.label(min(receivers))}")]
    if is_set(params.get("delete")):
        return [Loss(Harm.DATA, f"destroys {disk} of {guest.label} once it is copied")]
    return []


def _named(disk: Disk) -> str:
    return f"{disk.volume} ({disk.key})"


async def _own_disks(request: Request, guest: Guest) -> list[OwnedDisk]:
    current, pending = await request.config(guest), await read_config(request.cluster.api, guest)
    return await Ownership(request.cluster.api).disks_of(GuestConfigs(guest, current, pending))


async def _with_contents(request: Request, guest: Guest, what: str) -> Loss:
    disks = sorted(disk.label for disk in await _own_disks(request, guest))
    snapshots = sorted(f"snapshot {each.name}" for each in await read_snapshots(request.cluster.api, guest))
    contents = ", ".join([*disks, *snapshots])
    return Loss(Harm.DATA, f"{what} with {contents}" if contents else what, what)


async def _unreferenced_disks(request: Request, guest: Guest) -> list[Loss]:
    volumes = await read_volumes(request.cluster, DISKS, node=guest.node)
    named = {disk.volume for disk in await _own_disks(request, guest)}
    what, losses = f"destroys the other disks with the ID of {guest.label}", []
    if stray := sorted({each.volid for each in volumes.found if each.vmid == guest.vmid} - named):
        losses.append(Loss(Harm.DATA, f"{what}: {', '.join(stray)}"))
    if unseen := sorted(storage.label for storage in volumes.unseen):
        losses.append(Loss(Harm.DATA, f"{what} on {', '.join(unseen)}, which could not be named"))
    return losses


async def _hard_stop(request: Request, guest: Guest) -> list[Loss]:
    return of_guests(Harm.SERVICE, HARD_STOP, await running(request, [guest]))


async def _last_backup(request: Request, guest: Guest) -> Loss:
    backups = await read_backups(request.cluster, guests=[str(guest.vmid)])
    if backup := backup_to_cite(request.cluster, guest, backups):
        return Loss(Harm.NOTE, f"the last backup of {guest.label} is {backup.volid}")
    return Loss(Harm.DATA, f"no backup of {guest.label} {'exists' if backups.complete else 'could be seen'}")
