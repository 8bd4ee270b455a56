"""Making backups, and reading the configuration inside one."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ... import retention, volume_names
from ...backup_log import JOB_ERRORS, BackupLog, backed_up, data_disks
from ...call import Call
from ...endpoints import route
from ...errors import ApiError, NotSimulated
from ...formats import STORAGE
from ...guests.copying import backup_line, copying
from ...guests.locks import check_file_free
from ...params import string
from ...state.guests import MIB, Guest
from ...state.storage import Storage, Volume
from ...tasks import Steps, Task
from . import backup_options
from .definitions import SEEING
from .volumes import check_protected_limit

_SUFFIXES = {"0": "", "1": ".lzo", "lzo": ".lzo", "gzip": ".gz", "zstd": ".zst"}
_COMPRESSION_RATIO = 0.25
_LOCK = "/var/run/vzdump.lock"
_DEFAULTS: dict[str, Any] = {
    "all": 0,
    "bwlimit": 0,
    "compress": "0",
    "fleecing": {"enabled": 0},
    "ionice": 7,
    "lockwait": 180,
    "mailnotification": "always",
    "mode": "snapshot",
    "notification-mode": "auto",
    "performance": {"max-workers": 16, "pbs-entries-max": 2**20},
    "pigz": 0,
    "prune-backups": "keep-all=1",
    "quiet": 0,
    "remove": 1,
    "stdexcludes": 1,
    "stop": 0,
    "stopwait": 10,
    "storage": "local",
    "zstd": 1,
}


def _backup_storage(call: Call) -> Storage:
    storage = call.sim.storage(call.get("storage", "local"))
    if "backup" not in storage.content:
        raise ApiError(f"can't use storage '{storage.name}' for backups - wrong content type")
    return storage


class _Run:
    """One vzdump task, once it has found its storage."""

    def __init__(self, call: Call, task: Task, storage: Storage) -> None:
        self.call, self.sim, self.node, self.storage = call, call.sim, call.node.name, storage
        self.task = task
        self.log = BackupLog(call.sim, task, call.params)
        self.options = _DEFAULTS | storage.options | call.params
        self.policy = retention.parse_policy(self.options["prune-backups"])

    def back_up(self, vmid: int) -> Steps:
        now, guest = self.sim.clock.now, self.sim.guests.get(vmid)
        started = int(now())
        try:
            if not guest:
                raise ApiError(f"unable to find VM '{vmid}'")
            self._check_limits(guest)
            self.log.start(guest, started)
            check_file_free(guest)
            guest.check_unlocked()
        except ApiError as error:
            self.log.fail(vmid, now(), error.message)
            return
        self.log.prepare(guest, self.options["mode"])
        guest.config["lock"] = "backup"
        try:
            size = sum(disk.size for disk in data_disks(guest) if backed_up(guest, disk))
            yield from copying(self.task, 1, size, backup_line if guest.kind == "qemu" else None)
        except ApiError as interruption:
            self.log.abort(vmid, now(), interruption.message)
            raise
        finally:
            guest.config.pop("lock", None)
        try:
            self._store(guest, started)
            self.log.finish(vmid, now(), int(now()) - started)
        except ApiError as error:
            self.log.fail(vmid, now(), error.message)

    def _own_backups(self, guest: Guest) -> Iterator[Volume]:
        return (v for v in self.storage.on(self.node).values() if (v.vmid, v.subtype) == (guest.vmid, guest.kind))

    def _check_limits(self, guest: Guest) -> None:
        resource = self.sim.ha.managing(guest.sid)
        if self.options["mode"] == "stop" and resource and resource.state == "started":
            raise ApiError(
                "Cannot execute a backup with stop mode on a HA managed and enabled Service. "
                "Use snapshot mode or disable the Service."
            )
        if self.options.get("protected"):
            check_protected_limit(self.call, self.storage, guest.vmid, guest.kind)
        elif not self.options["remove"] and not retention.keeps_all(self.policy):
            limit = sum(self.policy.values())
            if sum(not volume.protected for volume in self._own_backups(guest)) >= limit:
                raise ApiError(
                    f"There is a max backup limit of {limit} enforced by the target storage or the vzdump "
                    "parameters. Either increase the limit or delete old backups."
                )

    def _store(self, guest: Guest, started: int) -> None:
        sim, storage, suffix = self.sim, self.storage, _SUFFIXES[self.options["compress"]]
        if guest.vmid in sim.backup_failures:
            raise ApiError(sim.backup_failures[guest.vmid])
        data = sum(disk.size for disk in data_disks(guest) if backed_up(guest, disk)) * guest.disk_load
        size = max(MIB, int(data * (_COMPRESSION_RATIO if suffix else 1)))
        if size > storage.total - storage.used(self.node):
            self.log.info("write error: No space left on device")
            raise ApiError("vma_queue_write: write error - Broken pipe" if guest.kind == "qemu" else "exit code 2")
        # A real backup takes more than a second, so two of one guest never share a name.
        taken = {volume.ctime for volume in self._own_backups(guest)}
        ctime = next(time for time in range(started, started + len(taken) + 1) if time not in taken)
        format = {} if storage.type == "pbs" else {"format": ("vma" if guest.kind == "qemu" else "tar") + suffix}
        config = {key: value for key, value in guest.config.items() if key != "parent" and not key.startswith("unused")}
        volume = storage.add_backup(
            self.node, guest.vmid, guest.kind, ctime, size, sim.zone, guest_config=config, **format
        )
        self.log.archive(storage, volume, int(sim.clock.now()) - started)

        if template := self.options.get("notes-template"):
            self.log.info("adding notes to backup")
            values = {
                "cluster": sim.name or "standalone node",
                "guestname": guest.name,
                "node": self.node,
                "vmid": guest.vmid,
            }
            volume.notes = backup_options.VARIABLE.sub(
                lambda match: str(values[match[1]]), template.replace("\\n", "\n")
            )
        if self.options.get("protected"):
            self.log.info("marking backup as protected")
            volume.protected = True
        if self.options["remove"] and not retention.keeps_all(self.policy):
            keeps = ", ".join(f"{key}={count}" for key, count in sorted(self.policy.items()))
            removed = retention.prune(storage, self.node, self.policy, sim.zone, guest.vmid, guest.kind)
            reason = " not covered by keep-retention policy" if removed else ""
            self.log.info(
                f"prune older backups with retention: {keeps}", *removed, f"pruned {len(removed)} backup(s){reason}"
            )


def _wait_for_turn(call: Call, task: Task) -> Steps:
    """A node makes one backup at a time."""

    def behind_another() -> bool:
        return any((t.type, t.node) == (task.type, task.node) and t.pid < task.pid for t in call.sim.tasks.running())

    if not behind_another():
        return
    task.log.append("INFO: trying to get global lock - waiting...")
    # Waiting must let time pass, even where tasks take none.
    pace, task.pace = task.pace, min(task.pace or 0.1, 1)
    while behind_another():
        if call.sim.clock.now() > task.starttime + 60 * call.get("lockwait", _DEFAULTS["lockwait"]):
            raise ApiError(f"can't acquire lock '{_LOCK}' - got timeout")
        yield 1
    task.pace = pace
    task.log.append("INFO: got global lock")


@route("POST", "/nodes/{node}/vzdump", "Back up guests of this node.", "all", backup_options.OPTIONS, returns="task")
def vzdump(call: Call) -> Task | str:
    sim, node, path = call.sim, call.node.name, f"/storage/{call.get('storage', 'local')}"
    backup_options.check_permission(call)
    if "dumpdir" in call.params:
        raise NotSimulated("a backup to dumpdir")
    if "prune-backups" in call.params:
        call.rights.require(path, "Datastore.Allocate")
    backup_options.check(call.params)
    chosen = backup_options.selected(sim, call.params)
    vmids = [vmid for vmid in chosen if vmid not in sim.guests or sim.guests[vmid].node == node]
    if not vmids and not call.get("all"):
        return "OK"
    call.rights.require(path, "Datastore.AllocateSpace")

    def work(task: Task) -> Steps:
        failure = f"could not get storage information for '{call.get('storage', 'local')}'"
        try:
            storage = _backup_storage(call)
            failure = f"could not activate storage '{storage.name}'"
            storage.activate(node)
        except ApiError as error:
            raise ApiError(f"{failure}: {error.message}") from None
        yield from _wait_for_turn(call, task)
        run = _Run(call, task, storage)
        if elsewhere := sorted(set(chosen) - set(vmids)):
            run.log.info(f"skip external VMs: {', '.join(map(str, elsewhere))}")
        if not call.get("all"):
            for vmid in filter(sim.guests.__contains__, vmids):
                call.rights.require(f"/vms/{vmid}", "VM.Backup")
        for vmid in vmids:
            if vmid not in sim.guests or call.rights.has(f"/vms/{vmid}", "VM.Backup"):
                yield from run.back_up(vmid)
        run.log.close()
        if run.log.failed:
            raise ApiError(JOB_ERRORS)

    return call.task("vzdump", vmids[0] if len(vmids) == 1 else "", work)


@route(
    "GET",
    "/nodes/{node}/vzdump/defaults",
    "Show the options that a backup to a storage starts from.",
    "all",
    {"storage": STORAGE},
    returns="object",
)
def defaults(call: Call) -> dict[str, Any]:
    call.rights.require(f"/storage/{call.get('storage', 'local')}", *SEEING, any_of=True)
    storage = _backup_storage(call)
    own = {"storage": storage.name, "prune-backups": storage.options.get("prune-backups", "keep-all=1")}
    folder = {} if storage.type == "pbs" else {"dumpdir": storage.path_of("backup/").rstrip("/")}
    return _DEFAULTS | own | folder


@route(
    "GET",
    "/nodes/{node}/vzdump/extractconfig",
    "Read the guest configuration inside a backup.",
    "all",
    {"volume": string("Volume ID of the backup.", required=True)},
    returns="string",
)
def extract_config(call: Call) -> str:
    volid = call["volume"]
    if ":" not in volid or volid.startswith("/"):
        raise ApiError("Only root can pass arbitrary filesystem paths.")
    storage_name, _, name = volid.partition(":")
    storage = call.sim.storage(storage_name)
    content, owner = volume_names.parse(storage, name)
    if content != "backup":
        raise ApiError(f"unable to use volume {volid} - content type needs to be 'backup'")
    volume_names.check_access(call.rights, storage, name)
    call.rights.require(f"/vms/{owner or ''}", "VM.Backup")
    storage.activate(call.node.name)
    if not (volume := storage.on(call.node.name).get(name)):
        raise ApiError(f"ERROR: file '{storage.path_of(name)}' does not exist")
    config = dict(volume.guest_config or {"memory": 512})
    comments = [f"#{quote(line, safe=' !,./-_()')}" for line in str(config.pop("description", "")).splitlines()]
    raw_lines = config.pop("lxc", [])
    lines = [*comments, *(f"{key}: {value}" for key, value in [*sorted(config.items()), *raw_lines])]
    if volume.subtype == "qemu":
        guest = Guest(owner or 0, call.node.name, config=config)
        saved = [disk for disk in data_disks(guest) if backed_up(guest, disk)]
        for disk in saved:
            format = "qcow2" if disk.volid.endswith(".qcow2") else "raw"
            lines.append(f"#qmdump#map:{disk.key}:drive-{disk.key}:{disk.storage or ''}:{format}:")
    return "".join(f"{line}\n" for line in lines)
