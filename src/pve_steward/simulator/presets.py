"""Ready-made clusters: `healthy`, `demo`, `small` and `large`.

Their past hangs on last night's backup run at 03:00 UTC, so builds are identical from one 03:30 UTC to the next.

All have the storages local (ISOs, a container template, a cloud image), local-lvm, tank (ZFS), ceph-vm (shared disks)
and TrueNas_NVMe (NFS), the job `nightly` that writes to it, and these guests:

    100 web     VM, running, pve1, prod;web    200 dns            container, running, pve1, DHCP
    101 db      VM, running, pve2, prod, HA    201 wiki           container, running, pve2, lab
    102 build   VM, stopped, pve1, lab         9000 debian-cloud  cloud-init template, pve1

`healthy` has 8 guests and no fault. The others have these:

    Backups        97.7% full and growing; its job `daily-local` has no retention and was disabled yesterday
    TrueNas_NVMe   backups of 126 days and more; `nightly` has no retention
    103 nextcloud  a CPU peak at 03:00 UTC, during its backup
    104 mail       a stale snapshot-delete lock, on which its backup failed last night
    105 win11      its last start failed for a missing ISO
    106 analytics  12 cores and 32 GiB, idle
    107 gitlab     snapshots of 45 and 90 days (207 jellyfin has one of 60)
    108 staging    stopped by operator@pve two days ago
    202 scratch    no backup, and in no job
    pve1           an orphaned disk, local-lvm:vm-150-disk-0
    pve2           pending updates
    pve3           a worn disk, /dev/nvme0n1

In `demo`, Backups (pve1 only, 125 GiB) holds 53 backups of 1 to 6 days. TrueNas_NVMe (965 GiB, 131 used) holds 97, of
which 36 (48.2 GiB) are 126 to 129 days old. In sized clusters each node has a Backups of its own, and from four nodes
up there is a backup server, `pbs`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from . import preset_guests
from .backup_log import record_run
from .clock import DAY
from .preset_guests import HOMELAB, SHARED_DISKS, Spec
from .simulator import Simulator
from .state.access import ROOT, Group
from .state.backup_jobs import BackupJob
from .state.extras import Firewall, Peak
from .state.guests import MIB, Guest
from .state.nodes import GIB, JournalLine, PhysicalDisk, Update
from .state.storage import Volume

TOKEN_ID = "steward@pve!mcp"
TOKEN_SECRET = "5e7a1c2d-0000-4000-8000-00000000a001"
AUDITOR_TOKEN_ID = "steward@pve!audit"
AUDITOR_SECRET = "5e7a1c2d-0000-4000-8000-00000000a002"

_NAS, _LOCAL = "TrueNas_NVMe", "Backups"
_PEAKING, _LOCKED, _UNBACKED = 103, 104, 202
_RUN_START, _RUN_SECONDS = 3 * 3600, 1800


def build(name: str = "demo", version: int = 9, seed: int = 1, **options: Any) -> Simulator:
    if name not in PRESETS:
        raise ValueError(f"no preset named '{name}'; choose from {', '.join(PRESETS)}")
    return PRESETS[name](version=version, seed=seed, **options)


def sized(nodes: int, guests: int, backups: int, version: int = 9, seed: int = 1, **options: Any) -> Simulator:
    specs = list(itertools.islice(itertools.chain(HOMELAB, preset_guests.generated()), guests))
    site = _Site("datacenter", nodes, specs, version=version, seed=seed, **options)
    sim = site.sim
    local = sim.add_storage(_LOCAL, content="backup")
    if nodes > 3:
        sim.add_storage("pbs", "pbs", total=4000 * GIB * nodes)
    site.nightly_job()
    site.retired_job()

    def slot(turn: int) -> tuple[str, int]:
        """Where each guest's backup number `turn` lies, and how many nights ago it was made."""
        recent, old = (_LOCAL, 1 + turn // 2), (_NAS, 126 + turn // 5)
        rotation = [(_NAS, turn), recent, old, recent, ("pbs" if nodes > 3 else _NAS, turn)]
        return rotation[turn % len(rotation)]

    site.back_up_last_night(site.covered[:backups])
    older = ((guest, turn) for turn in range(1, backups + 1) for guest in site.covered)
    for guest, turn in itertools.islice(older, max(0, backups - len(site.covered))):
        site.back_up(guest, *slot(turn))
    local.total = max(GIB, int(max(local.used(node) for node in sim.nodes) / 0.977))
    local.growth_per_day = local.total // 8
    site.plant_problems()
    return sim


def _healthy(**options: Any) -> Simulator:
    site = _Site("homelab", 3, HOMELAB[:8], **options)
    sim = site.sim
    site.nightly_job(**{"prune-backups": "keep-daily=7,keep-weekly=4"})
    sim.storages[_NAS].options["prune-backups"] = "keep-daily=7,keep-weekly=4"
    site.back_up_last_night(site.covered, failing=None)
    for guest, nights in itertools.product(site.covered, (1, 2)):
        site.back_up(guest, _NAS, nights)
    sim.firewalls["cluster"] = Firewall(
        {"enable": 1}, [{"type": "in", "action": "ACCEPT", "macro": "SSH", "enable": 1}]
    )
    for guest in sim.guests.values():
        guest.config["net0"] += ",firewall=1"
        sim.firewalls[str(guest.vmid)] = Firewall({"enable": 1})
    for user in sim.access.users.values():
        user.second_factors.append("totp")
    for token in sim.access.tokens.values():
        token.expire = site.night + 365 * DAY
    for number, node in enumerate(sim.nodes.values()):
        node.subscription_key = f"pve1c-{number:010x}"
    return sim


def _demo(**options: Any) -> Simulator:
    site = _Site("homelab", 3, HOMELAB, **options)
    sim = site.sim
    sim.add_storage(_LOCAL, content="backup", nodes=["pve1"], total=125 * GIB, growth_per_day=20 * GIB)
    sim.storages[_NAS].total, sim.storages[_NAS].growth_per_day = 965 * GIB, GIB // 2
    site.nightly_job()
    site.retired_job()

    on_pve1 = [guest for guest in site.covered if guest.node == "pve1"]
    daily = list(itertools.product(range(1, 6), on_pve1))[:53]
    _scale([site.back_up(guest, _LOCAL, nights) for nights, guest in daily], 125 * GIB * 0.977)
    old = itertools.product(site.covered[:12], (126, 127, 128))
    _scale([site.back_up(guest, _NAS, nights) for guest, nights in old], 48.2 * GIB)
    earlier = [(guest, 2 if guest.vmid == _LOCKED else 1) for guest in site.covered]
    earlier += [(sim.guests[vmid], nights) for vmid, nights in ((100, 7), (101, 7), (101, 21))]
    recent = [site.back_up(guest, _NAS, nights) for guest, nights in earlier]
    recent[-1].protected, recent[-1].notes = True, "db, before the schema migration"
    site.back_up_last_night(site.covered, resize=lambda made: _scale(recent + made, (131 - 48.2) * GIB))

    site.plant_problems()
    sim.firewalls["100"] = Firewall(
        {"enable": 1},
        [{"type": "in", "action": "ACCEPT", "macro": macro, "enable": 1} for macro in ("HTTPS", "SSH")],
        [(site.night + 60, "policy DROP: IN=fwbr100i0 SRC=198.51.100.7 DST=10.20.0.100 PROTO=TCP SPT=40112 DPT=23")],
    )
    sim.metric_servers["influx"] = {"type": "influxdb", "server": "10.20.0.206", "port": 8089}
    sim.acme_accounts["default"] = "admin@lab.example"
    sim.acme_plugins["dns"] = {"type": "dns", "api": "cf", "data": "CF_Token=made-up-dns-token\n"}
    return sim


def _scale(volumes: Sequence[Volume], total: float) -> None:
    factor = total / sum(volume.size for volume in volumes)
    for volume in volumes:
        volume.size = int(volume.size * factor)
    volumes[0].size += int(total) - sum(volume.size for volume in volumes)


class _Site:
    """A cluster being furnished. It starts with nodes, storages, guests and accounts."""

    def __init__(self, name: str, nodes: int, specs: Sequence[Spec], **options: Any) -> None:
        self.sim = sim = Simulator(**options)
        sim.name = name
        self.night = int(sim.clock.now() - _RUN_START - _RUN_SECONDS) // DAY * DAY + _RUN_START
        self._add_hardware(nodes, scale=1 + len(specs) // nodes // 20)
        for spec in specs:
            preset_guests.add(sim, spec, self.night)
        self._add_accounts()
        self.covered = [guest for guest in sim.guests.values() if guest.vmid != _UNBACKED]

        # A node backs up one guest after another, in the order of their IDs.
        self._queues: dict[str, list[Guest]] = defaultdict(list)
        for guest in sorted(self.covered, key=lambda guest: guest.vmid):
            self._queues[guest.node].append(guest)
        self._seconds_each = min(120, _RUN_SECONDS // max(map(len, self._queues.values()), default=1))
        self._offsets = {
            guest.vmid: place * self._seconds_each
            for queue in self._queues.values()
            for place, guest in enumerate(queue)
        }
        self._configs = {guest.vmid: dict(guest.config) for guest in self.covered}

    def _add_hardware(self, nodes: int, scale: int) -> None:
        sim = self.sim
        for _ in range(nodes):
            node = sim.add_node(cpus=16 * scale, memory=128 * GIB * scale, booted=self.night - 30 * DAY)
            node.disks += [PhysicalDisk(f"/dev/sd{x}", "hdd", "Example HDD 4TB", 4000787030016, "ZFS") for x in "ab"]
        local = sim.storages["local"]
        local.content, local.total = ["iso", "vztmpl", "backup", "import", "snippets"], 100 * GIB
        local.other_used = 6 * GIB
        sim.add_storage("local-lvm", "lvmthin", total=1700 * GIB * scale)
        sim.add_storage("tank", "zfspool", total=3600 * GIB * scale, options={"sparse": 1})
        sim.add_storage(SHARED_DISKS, "rbd", total=2000 * GIB, options={"monhost": "192.0.2.60"})
        sim.add_storage(_NAS, "nfs", "backup", total=4000 * GIB * nodes * scale)
        for volid, mib in (
            ("iso/debian-13.1.0-amd64-netinst.iso", 783),
            ("iso/ubuntu-24.04.3-live-server-amd64.iso", 3150),
            ("vztmpl/debian-13-standard_13.1-2_amd64.tar.zst", 124),
            ("import/debian-13-genericcloud-amd64.qcow2", 325),
        ):
            sim.add_volume(f"local:{volid}", mib * MIB, ctime=self.night - 70 * DAY)

    def _add_accounts(self) -> None:
        sim = self.sim
        sim.add_token(TOKEN_ID, TOKEN_SECRET)
        sim.add_token(AUDITOR_TOKEN_ID, AUDITOR_SECRET, {"/": "PVEAuditor"})
        sim.access.groups["operators"] = Group("operators", "Day-to-day work on guests")
        sim.add_user("operator@pve", acl={"/vms": "PVEVMUser"}, groups=["operators"])
        sim.access.users[ROOT].details["email"] = "admin@lab.example"
        sim.options["keyboard"] = "en-us"

    def nightly_job(self, **options: Any) -> None:
        usual = {"schedule": "03:00", "storage": _NAS, "all": 1, "enabled": 1, "mode": "snapshot", "compress": "zstd"}
        if _UNBACKED in self.sim.guests:
            options["exclude"] = str(_UNBACKED)
        self.sim.backup_jobs["nightly"] = BackupJob("nightly", usual | {"notes-template": "{{guestname}}"} | options)

    def retired_job(self) -> None:
        options = self.sim.backup_jobs["nightly"].options | {"storage": _LOCAL, "enabled": 0}
        if nodes := self.sim.storages[_LOCAL].nodes:
            options["node"] = nodes[0]
        self.sim.backup_jobs["daily-local"] = BackupJob("daily-local", options | {"comment": "Paused: disk full"})

    def back_up(self, guest: Guest, storage: str, nights_ago: int) -> Volume:
        size = int((2400 if guest.kind == "qemu" else 600) * MIB * (0.7 + 0.6 * self.sim.random.random()))
        return self.sim.storages[storage].add_backup(
            guest.node,
            guest.vmid,
            guest.kind,
            self.night - nights_ago * DAY + self._offsets[guest.vmid],
            size,
            notes=guest.name,
            guest_config=self._configs[guest.vmid],
            verification="ok" if storage == "pbs" else None,
        )

    def back_up_last_night(
        self,
        guests: Sequence[Guest],
        failing: int | None = _LOCKED,
        resize: Callable[[list[Volume]], None] | None = None,
    ) -> None:
        """One backup for each guest. The failing one's is from the night before."""
        made = {guest.vmid: self.back_up(guest, _NAS, int(guest.vmid == failing)) for guest in guests}
        if resize:
            resize(list(made.values()))
        for queue in self._queues.values():
            outcomes = {
                guest.vmid: "VM is locked (snapshot-delete)" if guest.vmid == failing else made[guest.vmid]
                for guest in queue
                if guest.vmid in made
            }
            if outcomes:
                record_run(self.sim, _NAS, self.night, outcomes, self._seconds_each)

    def plant_problems(self) -> None:
        self._plant_on_guests()
        sim = self.sim
        first, second, third = itertools.islice(itertools.cycle(sim.nodes.values()), 3)
        sim.storages["local-lvm"].allocate(first.name, 150, 32 * GIB, "images", self.night - 200 * DAY)
        release, _, patch = sim.release.rpartition(".")
        second.updates = [
            Update("pve-manager", sim.release, f"{release}.{int(patch) + 1}", "Proxmox"),
            Update("pve-firmware", "3.18-1", "3.18-2", "Proxmox"),
            Update("openssl", "3.5.1-1", "3.5.4-1"),
        ]
        third.disks[0].life_left = 6
        wear = "Device: /dev/nvme0, Percentage Used has reached 94%"
        third.journal.append(JournalLine(self.night - 3600, "smartd", wear, 812))

    def _plant_on_guests(self) -> None:
        sim = self.sim

        def add_task(guest: Guest, type: str, nights_ago: float, **fields: Any) -> None:
            age_days = (sim.clock.now() - self.night) / DAY + nights_ago
            sim.add_task(type, guest.vmid, node=guest.node, age_days=age_days, **fields)

        if guest := sim.guests.get(_PEAKING):
            sim.peaks.append(Peak(guest.vmid, self.night, 900, {"cpu": 0.97, "diskread": 220 * MIB}))
            sim.peaks.append(Peak(guest.node, self.night, 900, {"iowait": 0.18}))
        if guest := sim.guests.get(_LOCKED):
            guest.config["lock"] = "snapshot-delete"
            add_task(guest, "qmdelsnapshot", 0.4, error="unexpected status")
        if guest := sim.guests.get(105):
            iso = "local:iso/virtio-win-0.1.240.iso"
            guest.config |= {"ostype": "win11", "ide2": f"{iso},media=cdrom"}
            add_task(guest, "qmstart", 0.3, error=f"volume '{iso}' does not exist")
        if guest := sim.guests.get(106):
            guest.cpu_load, guest.memory_load = 0.003, 0.05
        if guest := sim.guests.get(108):
            add_task(guest, "qmstop", 1.5, user="operator@pve")
        for vmid, name, nights in ((107, "before-upgrade", 90), (107, "pre-migration", 45), (207, "before-update", 60)):
            if vmid in sim.guests:
                sim.add_snapshot(vmid, name).snaptime = self.night - nights * DAY


PRESETS: dict[str, Callable[..., Simulator]] = {
    "demo": _demo,
    "healthy": _healthy,
    "small": partial(sized, 3, 30, 150),
    "large": partial(sized, 16, 2000, 20000),
}
