"""Creating guests, and restoring them from backups."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ... import retention, volume_names
from ...call import Call
from ...endpoints import route
from ...errors import ApiError, NotSimulated, bad_param, denied
from ...formats import POOL, STORAGE, VMID
from ...guests import network, power, settings, volumes
from ...guests.copying import copying, restore_line
from ...guests.keys import KEYS, family
from ...guests.locks import locked
from ...params import Params, boolean, integer, number, required, string
from ...state.guests import DISK_KEY, Config, Disk, Guest, disks_of, properties
from ...state.ha import HaResource
from ...state.storage import Volume
from ...tasks import Steps, Task

_RATE = "Cap on the transfer rate, in KiB/s."
VM_BWLIMIT, CT_BWLIMIT = {"bwlimit": integer(_RATE, minimum=0)}, {"bwlimit": number(_RATE, minimum=0)}
_PARAMS: Params = {
    "vmid": required(VMID),
    "pool": POOL,
    "storage": STORAGE,
    "force": boolean("Let a restore overwrite the guest that has this ID."),
    "unique": boolean("Give a restored guest new MAC addresses."),
    "start": boolean("Start it afterwards."),
    "ha-managed": boolean("Put it under HA.", versions=(9,)),
}


def may_allocate(call: Call, vmid: int) -> bool:
    pool = call.get("pool")
    if pool and pool not in call.sim.pools:
        raise ApiError(f"pool '{pool}' does not exist")
    paths = [f"/vms/{vmid}", *([f"/pool/{pool}"] if pool else [])]
    return any(call.rights.has(path, "VM.Allocate") for path in paths)


@contextmanager
def under_construction(call: Call, guest: Guest, lock: str) -> Iterator[None]:
    """Takes the guest's ID, and leaves nothing behind on failure."""
    call.sim.guests[guest.vmid] = guest
    try:
        with locked(guest, lock):
            yield
    except ApiError:
        volumes.free_all(call.sim, guest)
        del call.sim.guests[guest.vmid]
        raise
    if call.get("pool") in call.sim.pools:
        call.sim.pools[call["pool"]].vms.append(guest.vmid)


def new_identity(call: Call) -> Config:
    return {"smbios1": f"uuid={call.sim.new_uuid()}", "vmgenid": call.sim.new_uuid()}


@route(
    "POST",
    "/nodes/{node}/qemu",
    "Create a VM, or restore one from a backup.",
    "all",
    {
        **KEYS["qemu"],
        **VM_BWLIMIT,
        **_PARAMS,
        "archive": string("The backup to restore.", max_length=255),
        "import-working-storage": STORAGE,
    },
    returns="task",
)
def create_vm(call: Call) -> Task:
    values, archive = settings.requested(call), call.get("archive")
    for flag in ("force", "unique"):
        if flag in call.params and not archive:
            raise bad_param("archive", f"missing property - '{flag}' requires this property")
    if archive:
        for key in filter(DISK_KEY.fullmatch, values):
            raise bad_param(key, "option conflicts with option 'archive'")
    _check_devices(call, values)
    for disk in disks_of(values):
        source = disk.options.get("import-from", "")
        if ".ova/" in source:
            raise NotSimulated("disks inside an OVA")
        if source.endswith(".ova"):
            raise ApiError(f"volume '{source}' - not a QEMU image format 'ova'")
    refusal = f"unable to {'restore' if archive else 'create'} VM {call['vmid']} - "
    guest, replaced = _admit(call, values, bool(archive), refusal)
    if archive:
        return _restore(call, guest, replaced, archive, values, refusal)

    def build(task: Task) -> None:
        _write(call, guest, values)
        drives = [disk for disk in guest.disks if family(disk.key) in ("ide", "sata", "scsi", "virtio")]
        first_disk = [disk.key for disk in drives if not disk.is_cdrom][:1]
        first_cdrom = [disk.key for disk in drives if disk.is_cdrom][:1]
        order = ";".join([*first_disk, *first_cdrom, *list(network.nics(guest.config))[:1]])
        meta = f"creation-qemu={'10.1.2' if call.sim.version >= 9 else '9.2.0'},ctime={int(call.sim.clock.now())}"
        guest.config = new_identity(call) | {"boot": f"order={order}" if order else " ", "meta": meta} | guest.config

    return _task(call, "qmcreate", guest, build, refusal)


@route(
    "POST",
    "/nodes/{node}/lxc",
    "Create a container, or restore one from a backup.",
    "all",
    {
        **KEYS["lxc"],
        **CT_BWLIMIT,
        **_PARAMS,
        "ostemplate": string("The template, or the backup to restore.", required=True, max_length=255),
        "restore": boolean("Treat `ostemplate` as a backup."),
        "password": string("Root's password."),
        "ssh-public-keys": string("Root's public keys, one a line, as plain text."),
        "ignore-unpack-errors": boolean(),
    },
    returns="task",
)
def create_container(call: Call) -> Task:
    values, source, restoring = settings.requested(call), call["ostemplate"], bool(call.get("restore"))
    if len(call.get("password", "12345")) < 5:
        raise bad_param("password", "value must be at least 5 characters long")
    if not restoring and call.sim.version >= 9 and not values.setdefault("unprivileged", 1):
        call.rights.require("/", "Sys.Modify")
    settings.check_public_keys(call.get("ssh-public-keys", ""))
    if not restoring:
        values.setdefault("rootfs", f"{call.get('storage', 'local')}:4")
    guest, replaced = _admit(call, values, restoring, "")
    refusal = f"unable to {'restore' if restoring else 'create'} CT {guest.vmid} - "
    if replaced and replaced.running:
        raise ApiError("can't overwrite running container")
    for disk in disks_of(values):
        if disk.storage and not re.fullmatch(r"[\d.]+", name := disk.volid.partition(":")[2]):
            volume_names.parse(call.sim.storage(disk.storage), name)
    if restoring:
        if "rootfs" not in values:
            if any(family(key) == "mp" for key in values):
                raise ApiError("mount points configured, but 'rootfs' not set - aborting")
            volumes.check_holds_disks(call.sim, guest, call.get("storage", "local"))
        return _restore(call, guest, replaced, source, values, refusal)
    volumes.check_access(call.sim, call.rights, call.is_root, guest.node, source)

    def build(task: Task) -> None:
        volumes.existing(call.sim, guest.node, source)
        system = next((name for name in KEYS["lxc"]["ostype"].enum if name in source), "unmanaged")
        guest.config |= {"arch": "amd64", "hostname": f"CT{guest.vmid}", "memory": 512, "swap": 512, "ostype": system}
        _write(call, guest, values)
        task.log += [f"extracting archive '{source}'", "Detected container architecture: amd64"]

    return _task(call, "vzcreate", guest, build, refusal)


def _admit(call: Call, values: Config, restoring: bool, refusal: str) -> tuple[Guest, Guest | None]:
    """Returns the guest to be, and the one that it overwrites."""
    guest = Guest(call["vmid"], call.node.name, call.kind)
    old = call.sim.guests.get(guest.vmid)
    overwrites = old and restoring and call.get("force") and (old.node, old.kind) == (guest.node, guest.kind)
    call.sim.check_quorum()
    may_overwrite = overwrites and call.rights.has(f"/vms/{guest.vmid}", "VM.Backup")
    allowed = may_allocate(call, guest.vmid) or may_overwrite
    if not allowed:
        raise denied()
    if storage := call.get("storage"):
        call.rights.require(f"/storage/{storage}", "Datastore.AllocateSpace")
    settings.check(call, guest, values, call.get("pool"))
    if old and not overwrites:
        raise ApiError(f"{refusal}{old.label} {old.vmid} already exists on node '{old.node}'")
    return guest, old


def _check_devices(call: Call, config: Config) -> None:
    for key, value in config.items():
        if call.is_root or family(key) not in ("hostpci", "usb"):
            continue
        device = properties(value, "host")
        if not device.keys() & {"host", "mapping"}:
            raise ApiError("either 'host' or 'mapping' must be set.")
        if device.get("host", "spice").lower() != "spice":
            devices = "real devices" if family(key) == "usb" else "non-mapped devices"
            raise ApiError(f"only root can set '{key}' config for {devices}")


def _write(call: Call, guest: Guest, values: Config) -> None:
    for key in sorted(values, key=lambda key: (key != "rootfs", key)):
        if (value := settings.stored(call, guest, key, values[key])) is not None:
            guest.config[key] = value


def _task(
    call: Call,
    type: str,
    guest: Guest,
    build: Callable[[Task], None],
    refusal: str,
    replaced: Guest | None = None,
    make_way: Callable[[Guest], list[Disk]] = lambda replaced: [],
    restored_bytes: int = 0,
) -> Task:
    """`make_way` destroys what an overwrite replaces, and returns the disks that it leaves."""
    restores_vm = type == "qmrestore"

    def work(task: Task) -> Steps:
        kept = []
        if replaced:
            if replaced.running:
                raise ApiError(f"{refusal}vm is running")
            replaced.check_unprotected(refusal.removesuffix(" - "))
            replaced.check_unlocked()
            kept = make_way(replaced)
            guest.config = {key: value for key, value in replaced.config.items() if key in ("name", "hostname")}
            call.sim.guests[guest.vmid] = guest
        bare = dict(guest.config)
        try:
            # A failed overwrite is not cleaned up: the old disks are gone and the ID stays taken.
            with locked(guest, "create") if replaced else under_construction(call, guest, "create"):
                yield from copying(task, 1, restored_bytes, restore_line if restores_vm else None)
                try:
                    build(task)
                except ApiError as error:
                    cause = next(iter((error.errors or {}).values()), error.message)
                    raise ApiError(cause if restores_vm else refusal + cause) from None
        except ApiError:
            if restores_vm:  # Nor is a new VM, which stays without any settings.
                guest.config, call.sim.guests[guest.vmid] = bare, guest
                task.log.append(
                    "error before or during data restore, some or all disks were not completely restored. "
                    f"VM {guest.vmid} state is NOT cleaned up."
                )
            raise
        for disk in kept:
            volumes.keep_as_unused(call.sim, guest, disk)
        if guest.template:
            guest.config |= volumes.as_base_images(call.sim, guest)
        if call.get("ha-managed"):
            call.sim.ha.resources[guest.sid] = HaResource(guest.sid, "started" if call.get("start") else "stopped")
        elif call.get("start"):
            power.start_afterwards(call.sim, guest, call.user)

    return call.task(type, guest.vmid, work)


def _restore(call: Call, guest: Guest, replaced: Guest | None, volid: str, values: Config, refusal: str) -> Task:
    volumes.check_access(call.sim, call.rights, call.is_root, guest.node, volid)
    backup = volumes.existing(call.sim, guest.node, volid)
    if backup.content != "backup" or backup.subtype not in (guest.kind, None, "unknown"):
        raise NotSimulated("restoring from what is no backup of this kind of guest")

    saved = _saved_config(backup, guest)
    # Once a container's volumes are named, its other mount points are dropped.
    disks = [] if "rootfs" in values else [disk for disk in disks_of(saved) if not disk.is_unused]

    def check_saved() -> None:
        """What Proxmox notices before it touches anything."""
        if retention.is_unfinished(backup):
            raise ApiError("proxmox-backup-client failed: Error: unable to load blob 'index.json.blob'")
        for disk in disks if guest.kind == "lxc" and not call.is_root else ():
            if not disk.storage:
                type = "device" if disk.volid.startswith("/dev/") else "bind"
                raise ApiError(f"restoring '{disk.key}' to {type} mount is only possible for root")

    def make_way(old: Guest) -> list[Disk]:
        try:
            check_saved()
        except ApiError as error:
            raise ApiError(refusal + error.message) from None
        restored = {disk.key for disk in disks if disk.is_image and _is_backed_up(disk)}
        kept = [disk for disk in old.disks if old.kind == "qemu" and disk.key not in (*restored, "vmstate")]
        for disk in volumes.all_disks(old):
            if disk.is_cloudinit or all(disk.volid != each.volid for each in kept):
                volumes.free(call.sim, old, disk.volid)
        return [disk for disk in kept if not disk.is_cloudinit]

    def build(task: Task) -> None:
        check_saved()
        guest.config |= {key: value for key, value in saved.items() if not DISK_KEY.fullmatch(key)}
        if not call.is_root and guest.config.pop("lxc", None):
            task.log.append("skipping custom lxc options, restore manually as root")
        for disk in sorted(disks, key=lambda disk: disk.key != "rootfs"):
            is_host_disk = guest.kind == "qemu" and disk.volid.startswith("/") and not disk.is_cdrom
            if not disk.is_image and not is_host_disk:
                guest.config[disk.key] = disk.text()
            elif _is_backed_up(disk) or guest.kind == "lxc":
                storage = call.get("storage") or ("local" if guest.kind == "lxc" else disk.storage or "local")
                call.rights.require(f"/storage/{storage}", "Datastore.AllocateSpace")
                guest.config[disk.key] = volumes.copy_disk(call.sim, guest, disk, storage)
        overrides = values
        if call.get("unique"):
            network.renew_macs(call.sim, guest.config)
            if guest.kind == "qemu":
                guest.config |= new_identity(call)
            else:  # A container's renewed cards take the place of those in the request.
                overrides = {key: value for key, value in values.items() if key not in network.nics(saved)}
        _write(call, guest, overrides)
        if guest.kind == "qemu":
            if overrides.get("tags") == "":
                guest.config["tags"] = " "
            _check_devices(call, guest.config)
        task.log.append(f"restoring '{volid}' now..")

    size = sum(disk.size for disk in disks if disk.is_image and _is_backed_up(disk))
    return _task(call, power.task_type(guest, "restore"), guest, build, refusal, replaced, make_way, size)


def _saved_config(backup: Volume, guest: Guest) -> Config:
    if backup.guest_config is not None:
        return {key: value for key, value in backup.guest_config.items() if key not in ("lock", "parent")}
    disk = f"local:{backup.vmid}/vm-{backup.vmid}-disk-0.raw,size=8G"
    if guest.kind == "qemu":
        return {"name": f"vm{backup.vmid}", "memory": "2048", "scsi0": disk, "boot": "order=scsi0"}
    return {"hostname": f"ct{backup.vmid}", "memory": 512, "rootfs": disk, "unprivileged": 1}


def _is_backed_up(disk: Disk) -> bool:
    default = "0" if family(disk.key) in ("mp", "unused", "vmstate") else "1"
    return disk.options.get("backup", default) == "1"
