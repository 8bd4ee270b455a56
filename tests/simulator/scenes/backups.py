"""Scenes of backups, restores and storage."""

from pve_steward.simulator.state.backup_jobs import BackupJob
from pve_steward.simulator.state.extras import RemoteFile
from tests.simulator.replaying import recorded_data


async def a_container_is_backed_up_and_copied(lab):
    lab.guest_with(lab.extracted("restore/container-copy/read-extractconfig"), 101, "pve2", "lxc")
    await lab.play("backup/container", "restore/container-copy")


async def backups_of_vms_in_each_mode(lab):
    web = lab.vm(102, "pve1")
    lab.vm(105, "pve3", "local")
    await lab.play("backup/vm-stop-mode", "backup/vm-suspend-mode")
    lab.backup_named_in("restore/vm-copy", dict(web.config))
    await lab.do("POST", "/nodes/pve1/qemu/102/status/stop")
    await lab.play("restore/vm-copy", "restore/vm-overwrite")


async def a_backup_finds_the_configuration_held(lab):
    lab.vm(105, "pve3", config_held=True)
    await lab.play("backup/vm-2")


async def a_backup_is_aborted(lab):
    lab.vm(105, "pve1")
    await lab.begin("backup/aborted")
    await lab.play("backup/abort")
    await lab.follow("backup/aborted")


async def a_run_of_a_job_meets_a_locked_vm(lab):
    """The simulator has no scheduler, so the scene starts the run."""
    lab.guests_as_in("healthy/resources")
    lab.sim.guests[104].config["lock"] = "clone"
    await lab.do("POST", "/nodes/pve1/vzdump", vmid="101,102,104,105,109", storage="shared")
    await lab.play("scheduled-backup/pve1/task-status", "scheduled-backup/pve1/task-log")


async def backup_jobs(lab):
    lab.container(100, "pve3", "btr")
    lab.container(101, "pve2")
    await lab.do("PUT", "/nodes/pve2/lxc/101/config", mp0="shared:1,mp=/data,backup=1")
    await lab.play("backup-job/create", "state/cluster/backup/nightly/included_volumes")
    await lab.play("state/cluster/backup-info/not-backed-up", "backup-job/edit", "backup-jobs")
    for row in recorded_data("state/cluster/backup"):
        given = {key: value for key, value in row.items() if key not in ("id", "type", "next-run")}
        if keep := given.get("prune-backups"):
            given["prune-backups"] = ",".join(f"{key}={count}" for key, count in keep.items())
        lab.sim.backup_jobs[row["id"]] = BackupJob(row["id"], given)
    await lab.play("state/cluster/backup", "state/nodes/pve1/vzdump/defaults")


async def downloads(lab):
    checksum = recorded_data("download/bad-checksum/task-status")["exitstatus"].split("'")[1]
    lab.sim.remote_files["http://192.0.2.1/other.iso"] = RemoteFile(checksum=checksum)
    lab.sim.remote_files["http://192.0.2.1/missing.iso"] = RemoteFile(status="404 Not Found")
    await lab.play("download/*")


async def the_content_of_a_storage(lab):
    lab.container(101, "pve2")
    lab.vm(102, "pve2")
    for row in recorded_data("state/nodes/pve1/storage/shared/content"):
        if row["content"] == "backup":
            kept = {"notes": row.get("notes", ""), "protected": "protected" in row}
            lab.sim.add_backup(row["vmid"], "shared", ctime=row["ctime"], kind=row["subtype"], **kept)
    lab.sim.add_volume("shared:import/tiny.ova")
    await lab.play("state/nodes/pve1/storage/shared/content", "ova/content", "ova/whole-file")


async def a_restore_drill_of_a_vm(lab):
    lab.extracted("drill/extractconfig")
    await lab.play("drill/extractconfig", "drill/net-without-model", "drill/delete-refused", "drill/disk-override")
    await lab.play("drill/plain", "drill/plain/*", "drill/hookscript-empty", "drill/restore", "drill/config")
    await lab.play("drill/ping", "drill/get-osinfo", "drill/network-get-interfaces", "drill/get-fsinfo-mounted")
    del lab.sim.guests[910].config["scsi0"]  # The recorded guest ran from its memory, and had mounted no disk.
    await lab.play("drill/get-fsinfo")


async def a_restore_is_ok_although_its_start_fails(lab):
    lab.extracted("drill/extractconfig")
    node = lab.sim.nodes["pve1"]
    node.idle_memory, node.zfs_cache = node.memory, 0
    await lab.play("drill/restore")
    await lab.do("POST", "/nodes/pve1/qemu/910/status/stop")
    await lab.play("drill/start-failed/tasks")


async def a_backup_holds_what_only_root_may_set(lab):
    plain = {key: value for key, value in recorded_data("drill/hookscript-kept/config").items() if key != "digest"}
    lab.sim.add_volume(plain["hookscript"])
    lab.backup_named_in("drill/hookscript-kept", plain)
    await lab.play("drill/hookscript-kept", "drill/hookscript-kept/config", "drill/hookscript-delete")
    await lab.do("POST", "/nodes/pve1/qemu/914/status/start")
    await lab.play("drill/hookscript-runs/task-log")
    lab.backup_named_in("drill/hostpci", plain | {"hostpci0": "0000:01:00.0"})
    await lab.play("drill/hostpci", "drill/hostpci-empty", "drill/hostpci/config")


async def a_restore_drill_of_a_container(lab):
    lab.extracted("drill-ct/extractconfig")
    earlier = {"rootfs": "shared:924/vm-924-disk-0.raw,size=128M"}
    earlier |= {f"mp{n}": f"local:924/vm-924-disk-{n}.raw,mp=/mnt/{n},size=64M" for n in range(3)}
    lab.guest_with(earlier, 924, "pve1", "lxc")
    await lab.play("drill-ct/*")
    assert [volume.vmid for volume in lab.sim.storages["local"].on("pve1").values()].count(924) == 1
