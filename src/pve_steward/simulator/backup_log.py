"""The log of a backup run, whether it runs now or is part of a cluster's past."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .cluster import Cluster
from .formats import print_size
from .state.access import ROOT
from .state.guests import MIB, Disk, Guest
from .state.storage import Storage, Volume
from .tasks import Task

JOB_ERRORS = "job errors"


def backed_up(guest: Guest, disk: Disk) -> bool:
    """A VM's disks are in unless they say otherwise; a container's mount points are out."""
    default = "0" if guest.kind == "lxc" and disk.key != "rootfs" else "1"
    return disk.is_image and disk.options.get("backup", default) not in ("0", "no", "off", "false")


def data_disks(guest: Guest) -> list[Disk]:
    return [disk for disk in guest.disks if not (disk.is_cdrom or disk.is_unused or disk.key == "vmstate")]


class BackupLog:
    def __init__(self, cluster: Cluster, task: Task, options: Mapping[str, Any]) -> None:
        self._zone = cluster.zone
        self._lines = task.log
        self.failed = False
        guests = str(options.get("vmid", "")).replace(",", " ").split()
        flags = (f"--{key} {value}" for key, value in options.items() if key != "vmid")
        self.info(" ".join(["starting new backup job: vzdump", *guests, *flags]))

    def info(self, *lines: str) -> None:
        self._lines += (f"INFO: {line}" for line in lines)

    def start(self, guest: Guest, time: float) -> None:
        self.info(
            f"Starting Backup of VM {guest.vmid} ({guest.kind})",
            f"Backup started at {self._clock(time)}",
            f"status = {guest.status}",
        )

    def prepare(self, guest: Guest, mode: str) -> None:
        self.info(f"backup mode: {mode if guest.running else 'stop'}", "ionice priority: 7")
        self.info(f"{guest.label} Name: {guest.name}")
        for disk in data_disks(guest):
            included = backed_up(guest, disk)
            if guest.kind == "qemu":
                verb, detail = ("include", print_size(disk.size)) if included else ("exclude", "(backup=no)")
                self.info(f"{verb} disk '{disk.key}' '{disk.volid}' {detail}")
            else:
                point = f"mount point {disk.key} ('{disk.options.get('mp', '/')}')"
                self.info(
                    f"including {point} in backup" if included else f"excluding volume {point} from backup (disabled)"
                )

    def archive(self, storage: Storage, volume: Volume, seconds: int) -> None:
        if storage.type == "pbs":
            self.info(f"creating Proxmox Backup Server archive '{volume.name.removeprefix('backup/')}'")
        else:
            self.info(f"creating vzdump archive '{storage.path_of(volume.name)}'")
        mib = volume.size // MIB
        rate = mib / max(seconds, 1)
        if volume.subtype == "qemu":
            self.info(f"transferred {mib / 1024:.2f} GiB in {seconds} seconds ({rate:.1f} MiB/s)")
        else:
            self.info(f"Total bytes written: {volume.size} ({mib / 1024:.1f}GiB, {rate:.0f}MiB/s)")
        if storage.type != "pbs":
            self.info(f"archive file size: {f'{mib / 1024:.2f}GB' if mib >= 1024 else f'{mib}MB'}")

    def finish(self, vmid: int, time: float, seconds: int) -> None:
        took = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        self.info(f"Finished Backup of VM {vmid} ({took})", f"Backup finished at {self._clock(time)}")

    def fail(self, vmid: int, time: float, error: str) -> None:
        self.failed = True
        self._lines.append(f"ERROR: Backup of VM {vmid} failed - {error}")
        self.info(f"Failed at {self._clock(time)}")

    def abort(self, vmid: int, time: float, error: str) -> None:
        self._lines.append(f"ERROR: {error}")
        self.fail(vmid, time, error)
        self._lines.append(f"ERROR: Backup job failed - {error}")

    def close(self) -> None:
        self.info(f"Backup job finished {'with errors' if self.failed else 'successfully'}")

    def _clock(self, time: float) -> str:
        return f"{datetime.fromtimestamp(time, self._zone):%Y-%m-%d %H:%M:%S}"


def record_run(
    cluster: Cluster, storage: str, started: float, outcomes: Mapping[int, Volume | str], seconds_each: int = 60
) -> Task:
    """Adds a finished run to the task history: for each guest of one node, the backup it made or its error."""
    guests = [cluster.guests[vmid] for vmid in outcomes]
    task = cluster.tasks.record(
        guests[0].node, "vzdump", str(guests[0].vmid) if len(guests) == 1 else "", ROOT, started
    )
    options = {"vmid": ",".join(map(str, outcomes)), "storage": storage, "mode": "snapshot", "compress": "zstd"}
    log, time = BackupLog(cluster, task, options), started
    for guest, outcome in zip(guests, outcomes.values(), strict=True):
        log.start(guest, time)
        if isinstance(outcome, str):
            log.fail(guest.vmid, time, outcome)
        else:
            log.prepare(guest, "snapshot")
            log.archive(cluster.storages[storage], outcome, seconds_each)
            log.finish(guest.vmid, time + seconds_each, seconds_each)
        time += seconds_each
    log.close()
    task.end(time, JOB_ERRORS if log.failed else None)
    return task
