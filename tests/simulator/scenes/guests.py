"""Scenes of single guests: making, starting, changing, copying and moving them, and their agents."""

from pve_steward.simulator import Fault
from pve_steward.simulator.state.guests import Process
from tests.simulator.replaying import recorded_data


async def a_container_on_btrfs(lab):
    await lab.play("create/container", "snapshot/container", "clone/container-snapshot", "rollback/container")


async def a_container_on_raw_files(lab):
    lab.container(101, "pve1")
    await lab.do("PUT", "/nodes/pve1/lxc/101/config", mp0="shared:1,mp=/data")
    await lab.play("snapshot/container-2", "resize/container", "move-volume/container", "migrate/container-offline")
    await lab.play("migrate-preconditions/ct", "feature/snapshot-raw-ct")


async def _create_db(lab):
    """One tool call sent three writes, and read back after the last."""
    await lab.begin("create/cloud-image")
    await lab.finish_tasks()
    await lab.play("create/cloud-image-[23]")
    await lab.follow("create/cloud-image")


async def a_vm_from_a_cloud_image(lab):
    await _create_db(lab)
    await lab.play("power/pause", "agent/silent/network-get", "power/resume")
    await lab.play("power/hibernate", "power/start-hibernated", "power/reboot")
    await lab.play("snapshot/running", "snapshot/ram", "migrate-preconditions/105", "config/pending", "rollback/ram")
    await lab.wait(30)
    await lab.play("rollback/start", "rollback/then-config")


async def a_vm_with_cloud_init(lab):
    await lab.play("create/cipassword", "power/start", "power/stop", "power/start")
    await lab.play("disk/resize-live")
    lab.vm(104, "pve2", "local", "stopped", name="deaf")
    await lab.play("backup/vm-3", "backup/vm")
    backup = next(each for each in lab.sim.storages["shared"].on("pve1").values() if each.notes.startswith("web"))
    lab.backup_named_in("extractconfig", backup.guest_config)
    await lab.play("extractconfig", "disk/hotplug", "disk/move-live", "disk/unplug", "power/shutdown")


async def a_disk_that_is_in_no_snapshot_moves(lab):
    lab.vm(102, "pve1")
    lab.sim.add_snapshot(102, "earlier")
    await lab.do("POST", "/nodes/pve1/qemu/102/config", scsi1="local:1")
    await lab.play("move-disk-delete")


async def a_vlan_on_a_bridge_without_a_port(lab):
    lab.vm(102, "pve1", net0="virtio=BC:24:11:00:00:01,bridge=vmbr0")
    lab.sim.nodes["pve1"].interfaces = {"vmbr0": {"type": "bridge", "autostart": 1}}
    await lab.play("config/hotplug-problem")


async def a_vm_without_a_system(lab):
    await lab.play("create/iso-on-dir", "snapshot/raw-disk")
    lab.sim.guests[104].ignores_shutdown = lab.sim.guests[104].agent_silent = True
    await lab.do("POST", "/nodes/pve2/qemu/104/status/start")
    await lab.play("power/shutdown-ignored", "power/reboot-ignored", "power/reset")
    await lab.begin("power/shutdown-overruled")
    await lab.play("power/stop-overrule")
    await lab.follow("power/shutdown-overruled")
    await lab.play("migrate-preconditions/104", "migrate/offline-local-disk")


async def qemu_hangs_as_it_starts(lab):
    """The hang came from the set-up, and the verdict is QEMU's whole command line."""
    lab.vm(102, "pve1", status="stopped")
    lab.sim.faults.append(Fault(method="POST", task_error=recorded_data("start/timeout/task-status")["exitstatus"]))
    await lab.play("start/timeout")


async def failed_starts(lab):
    guest = lab.vm(106, "pve1", status="stopped")
    sound = guest.config
    for name, cause in {
        "too-many-cpus": {"cores": 8},
        "no-bridge": {"net0": sound["net0"].replace("vmbr0", "vmbr7")},
        "no-memory": {"memory": str(2**20)},
        "no-iso": {"ide2": "shared:iso/other.iso,media=cdrom"},
    }.items():
        guest.config = sound | cause
        await lab.play(f"start/{name}")


async def a_locked_vm_does_not_shut_down(lab):
    lab.vm(106, "pve1", lock="backup")
    await lab.play("power/shutdown-locked")


async def a_clone_becomes_a_template_for_a_linked_clone(lab):
    await _create_db(lab)
    await lab.do("PUT", "/nodes/pve3/qemu/105/resize", disk="scsi0", size="320M")
    await lab.do("PUT", "/nodes/pve3/qemu/105/config", description="x", ciuser="x", cipassword="secret")
    await lab.play("clone/running", "template/vm", "clone/linked")
    await lab.do("POST", "/nodes/pve2/qemu/109/status/start")
    await lab.play("migrate-preconditions/109")
    await lab.do("POST", "/nodes/pve2/qemu/109/status/suspend")
    await lab.play("migrate/paused")


async def live_migrations(lab):
    lab.vm(102, "pve1", tags="lab")
    await lab.play("migrate-preconditions/102", "migrate/live-shared")
    await _create_db(lab)
    await lab.play("migrate/live-local-disk", "migrate/format-unsupported")


async def commands_through_the_agent(lab):
    guest = lab.vm(102, "pve1", files={"/etc/os-release": b"ID=example\n"})
    guest.programs = {
        "uname": Process("Linux\n"),
        "sleep": Process(seconds=5),
        "cat": Process(err="no such file\n", exitcode=1),
    }
    await lab.play("agent/exec", "agent/exec-missing-program", "agent/exec-running", "agent/exec-stderr")
    await lab.play("agent/file-read/file-read", "agent/exec-non-ascii")


async def reads_of_a_running_vm(lab):
    guest = lab.guest_with(recorded_data("running/config"), 105, "pve1", status="running")
    del guest.config["parent"]
    lab.sim.add_snapshot(105, "nq")
    lab.vm(108, "pve1", template=1)
    await lab.play("running/status/current", "running/config", "running/pending", "running/snapshot", "running/list*")
    await lab.play("running/agent/get-osinfo", "running/agent/get-host-name", "running/agent/network-get-interfaces")
    await lab.play("running/agent/ping", "feature/snapshot-qcow2")
    del guest.config["scsi0"]  # The recorded guest ran from its memory, and had mounted no disk.
    await lab.play("running/agent/get-fsinfo")


async def what_a_migration_to_another_cluster_leaves(lab):
    lab.guest_with({"lock": "create"}, 930, "pve2")
    await lab.play("remote/stub/config")
    await lab.do("DELETE", "/nodes/pve2/qemu/930")
    await lab.play("remote/stub/delete/task-status")
    lab.vm(913, "pve1", status="stopped", tags="prod", lock="migrate")
    await lab.play("remote/stopped/source-status", "remote/source-*", "remote/delete-protected/source-status")
    lab.guest_with(recorded_data("remote/stopped/target-config"), 933, "pve2")
    kept = lab.guest_with(recorded_data("remote/running/target-config"), 936, "pve2")
    await lab.play("remote/*/target-config")
    kept.config["lock"] = "migrate"
    await lab.play("remote/running-kept/source-status")


async def a_guest_firewall(lab):
    rules, ssh = "/nodes/pve1/qemu/950/firewall/rules", {"type": "in", "action": "ACCEPT", "proto": "tcp", "dport": 22}
    await lab.play("firewall/no-such-guest", "firewall/options-unset", "firewall/rules-empty")
    await lab.play("firewall/cluster-options", "firewall/add-without-enable")
    await lab.do("POST", rules, **ssh, comment="b", enable=1)
    await lab.play("firewall/add-at-pos", "firewall/rules", "firewall/add-stale-digest", "firewall/edit-stale-digest")
    await lab.play("firewall/delete-stale-digest", "firewall/rule", "firewall/move", "firewall/rules-after-move")
    await lab.do("PUT", f"{rules}/1", moveto=0)
    await lab.play("firewall/delete", "firewall/rules-after-delete", "firewall/delete-missing")
    await lab.play("firewall/set-options", "firewall/options-set", "firewall/options-stale-digest")
    await lab.do("POST", rules, type="group", action="nosuchgroup", enable=1)
    await lab.do("POST", rules, **ssh, comment="x", iface="net7")
    await lab.do("POST", "/nodes/pve1/qemu", vmid=950)
    await lab.play("firewall/inherited")
