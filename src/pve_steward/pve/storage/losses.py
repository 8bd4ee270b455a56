"""What lies on a volume, storage, pool or physical disk that a raw write destroys or takes away."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from pve_steward.pve.backups.reads.backups import read_backups
from pve_steward.pve.client.paths import STORAGE_PATH
from pve_steward.pve.guests.guest_config import GuestConfig
from pve_steward.pve.guests.reads.guest import Replication
from pve_steward.pve.inventory.ids import is_backup, is_image, volume_name
from pve_steward.pve.inventory.reads import Guest, Storage
from pve_steward.pve.review.loss import Harm, Loss, Request, by_owner, of_matching_guests
from pve_steward.pve.review.reach import guest_ids
from pve_steward.pve.storage.reads.holdings import short_name
from pve_steward.pve.storage.reads.ownership import Ownership
from pve_steward.pve.storage.reads.sizes import Size, total_text
from pve_steward.pve.storage.reads.volumes import DISKS, FILES, read_volumes
from pve_steward.wire.numbers import Whole
from pve_steward.wire.paths import api_path
from pve_steward.wire.properties import is_set, split_list

CEPH_TYPES = ("rbd", "cephfs")


class _Definition(Struct, rename="kebab"):
    storage: str
    type: str
    pool: str | None = None
    data_pool: str | None = None
    fs_name: str = "cephfs"
    vgname: str | None = None
    thinpool: str | None = None
    path: str = ""


class _PhysicalDisk(Struct):
    devpath: str
    model: str = "unknown"
    serial: str = "unknown"
    size: Whole | None = None
    used: str | None = None
    parent: str | None = None


class _ZfsDevice(Struct):
    """A pool, a group of devices in it, or one device."""

    name: str
    children: "list[_ZfsDevice]" = []

    def names(self) -> Iterator[str]:
        yield self.name
        for child in self.children:
            yield from child.names()


async def volume_deletion(request: Request) -> list[Loss]:
    """Other guests that hold the volume are in the step's reach, which the gate names."""
    found = STORAGE_PATH.fullmatch(request.path)
    assert found
    volid = f"{found['storage']}:{volume_name(found['volume'])}"
    vmid = None if is_image(volid) else await Ownership(request.cluster.api).owner_of(volid, str(request.node))
    if vmid is None or not (await request.cluster.scoped()).allows_id(vmid):
        return [Loss(Harm.DATA, f"destroys {volid}")]
    owner = request.label(vmid)
    if is_backup(volid):
        return [Loss(Harm.DATA, f"destroys {volid} of {owner}", f"destroys a backup of {owner}")]
    guest = request.inventory.by_id.get(vmid)
    disks = (await request.config(guest)).disks if guest else []
    keys = [
        disk.key for disk in disks if disk.storage == found["storage"] and short_name(disk.volume) == short_name(volid)
    ]
    held = f", which has it as {' and '.join(keys)}" if keys else ""
    return [Loss(Harm.DATA, f"destroys {volid} of {owner}{held}", f"destroys a disk of {owner}{held}")]


async def replica_removal(request: Request) -> list[Loss]:
    params = request.params
    spares_it = is_set(params.get("keep")) or is_set(params.get("force"))
    destroys = not spares_it if request.method == "DELETE" else params.get("remove_job") == "full"
    vmid = min(guest_ids(request.last_segment))
    if not destroys or vmid not in request.inventory.by_id:
        return []
    job = await request.cluster.api.get(request.path, Replication)
    where = job.target if request.cluster.scope.allows_node(job.target) else "another node"
    return [Loss(Harm.DATA, f"destroys the replica of {request.label(vmid)} on {where}")]


async def storage_withdrawal(request: Request) -> list[Loss]:
    """Removed, disabled, or left with fewer nodes or kinds of content. Its data stays."""
    name, params = request.last_segment, request.params
    rows = [each for each in request.inventory.storages if each.storage == name]
    is_gone = request.method == "DELETE" or is_set(params.get("disable"))
    nodes, kinds = split_list(params.get("nodes")), params.get("content")

    def loses(storage: Storage, content: str) -> bool:
        is_dropped = kinds is not None and storage.holds(content) and content not in split_list(kinds)
        return is_gone or is_dropped or (bool(nodes) and storage.node not in nodes)

    by_node = {storage.node: storage for storage in rows}
    cut_off = [
        guest
        for guest in request.inventory.guests
        if guest.node in by_node and loses(by_node[guest.node], "images" if guest.kind == "qemu" else "rootdir")
    ]
    what = f"takes {name} from {{}}, whose next start fails without it"
    losses = await _users(request, Harm.SERVICE, what, {name}, cut_off) if cut_off else []
    if any(storage.holds("backup") and loses(storage, "backup") for storage in rows):
        losses += await _backups_out_of_reach(request, name)
    return losses


async def _backups_out_of_reach(request: Request, name: str) -> list[Loss]:
    backups = await read_backups(request.cluster, storage=name)
    owners = [request.label(vmid) for vmid in sorted({backup.vmid for backup in backups.found if backup.vmid})]
    what, losses = f"puts the backups on {name} out of reach", []
    if owners:
        losses.append(Loss(Harm.SERVICE, f"{what}: those of {', '.join(owners)}", what))
    if backups.unseen:
        losses.append(Loss(Harm.SERVICE, f"{what}, which could not be named"))
    return losses


async def pool_destruction(request: Request) -> list[Loss]:
    """A ZFS pool, volume group, thin pool, mounted directory or Ceph pool."""
    kind, name = request.path.split("/")[-2:]
    storages = await _storages_on(request, kind, name)
    if kind == "directory" and not is_set(request.params.get("cleanup-disks")):
        what = f"unmounts {name} from under {{}}"
        users = await _users(request, Harm.SERVICE, what, storages, request.guests_here)
        return users or [Loss(Harm.SERVICE, f"unmounts {name}")]
    noun = {"zfs": "ZFS pool", "lvm": "volume group", "lvmthin": "thin pool", "pool": "Ceph pool"}.get(kind, kind)
    destroyed = Loss(Harm.DATA, f"destroys the {noun} {name} with all that is on it")
    guests = request.inventory.guests if kind == "pool" else request.guests_here
    return [destroyed, *await _contents(request, "destroys", storages, guests)]


async def _storages_on(request: Request, kind: str, name: str) -> set[str]:
    def rests_on_it(each: _Definition) -> bool:
        folder = f"{each.path}/"
        match kind:
            case "zfs":
                is_dataset = each.type == "zfspool" and str(each.pool).partition("/")[0] == name
                return is_dataset or folder.startswith(f"/{name}/")
            case "lvm":
                return each.vgname == name
            case "lvmthin":
                return each.thinpool == name and each.vgname == request.params.get("volume-group")
            case "directory":
                return folder.startswith(f"/mnt/pve/{name}/")
            case _ if each.type == "cephfs":
                return name in (f"{each.fs_name}_data", f"{each.fs_name}_metadata")
            case _:
                return each.type == "rbd" and name in (each.pool or "rbd", each.data_pool)

    here = {storage.storage for storage in request.inventory.storages if kind == "pool" or storage.node == request.node}
    definitions = await request.cluster.api.rows("/storage", _Definition)
    return {each.storage for each in definitions if rests_on_it(each) and each.storage in here}


async def _contents(request: Request, verb: str, storages: Collection[str], guests: Sequence[Guest]) -> list[Loss]:
    if not storages:
        return [Loss(Harm.NOTE, "no enabled storage is known to rest on the pool, so its data could not be named")]
    losses = await _users(request, Harm.DATA, f"{verb} volumes that are in use by {{}}", storages, guests)
    scoped = await request.cluster.scoped()
    for name in sorted(storages):
        node = None if request.inventory.storages_named(name)[0].shared else request.node
        volumes = await read_volumes(request.cluster, [*DISKS, *FILES, "backup"], storage=name, node=node)
        shown = [(each.vmid, each.volid) for each in volumes.found if each.vmid is None or scoped.allows_id(each.vmid)]
        if shown:
            losses.append(Loss(Harm.DATA, f"{verb} these volumes on {name}: {by_owner(request, shown)}"))
        if volumes.unseen:
            losses.append(Loss(Harm.DATA, f"{verb} the volumes on {name}, which could not be named"))
    return losses


async def _users(
    request: Request, harm: Harm, what: str, storages: Collection[str], guests: Sequence[Guest]
) -> list[Loss]:
    def uses_them(config: GuestConfig) -> bool:
        return any(disk.storage in storages for disk in config.disks)

    return await of_matching_guests(request, harm, what, guests, uses_them)


async def ceph_pause(request: Request) -> list[Loss]:
    """Of Ceph's flags, only `pause` stalls guests. It is set by its own path, or along with others."""
    value = request.params.get("value" if request.last_segment == "pause" else "pause")
    return await ceph_outage(request) if is_set(value) else []


async def ceph_outage(request: Request) -> list[Loss]:
    storages = {each.storage for each in request.inventory.storages if each.plugintype in CEPH_TYPES}
    guests = request.inventory.guests if storages else []
    return await _users(request, Harm.SERVICE, "may stall the Ceph disks of {}", storages, guests)


async def disk_wipe(request: Request) -> list[Loss]:
    device = str(request.params.get("disk"))
    wiped = f"wipes {device} on {request.node}"
    listing = api_path("nodes", request.node, "disks", "list")
    rows = await request.cluster.api.rows(listing, _PhysicalDisk, {"include-partitions": 1, "skipsmart": 1})
    by_path = {row.devpath: row for row in rows}
    if device not in by_path:
        return [Loss(Harm.DATA, wiped), Loss(Harm.NOTE, f"the node lists no {device}, so its data could not be named")]
    disk = by_path[device]
    whole = by_path.get(disk.parent or device, disk)
    uses = sorted({row.used for row in rows if device in (row.devpath, row.parent) and row.used})
    about = f"{whole.model} with serial {whole.serial}, {total_text([Size(disk.size)])}"
    losses = [Loss(Harm.DATA, f"{wiped}: {about}, used for {' and '.join(uses) or 'nothing known'}", wiped)]

    def is_this_disk(path: str) -> bool:
        """Under its own name, a partition's, or one in /dev/disk/by-id."""
        is_partition = path.removeprefix(device).removeprefix("p").isdecimal()
        return path == device or is_partition or (whole.serial != "unknown" and whole.serial in path)

    def passes_it_through(config: GuestConfig) -> bool:
        return any(is_this_disk(each.volume) for each in config.disks if not each.storage)

    what = "destroys a disk that is passed through to {}"
    losses += await of_matching_guests(request, Harm.DATA, what, request.guests_here, passes_it_through)
    # Proxmox refuses a disk that is mounted or held by LVM, but not a member of a ZFS pool.
    pools = api_path("nodes", request.node, "disks", "zfs")
    for pool in await request.cluster.api.rows(pools, _ZfsDevice) if "ZFS" in uses else []:
        devices = await request.cluster.api.get(pools + api_path(pool.name), _ZfsDevice)
        if any(map(is_this_disk, devices.names())):
            losses.append(Loss(Harm.DATA, f"degrades or destroys the ZFS pool {pool.name}"))
            storages = await _storages_on(request, "zfs", pool.name)
            losses += await _contents(request, "may destroy", storages, request.guests_here)
    return losses
