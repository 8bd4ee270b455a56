"""Scenes of the whole cluster: its lists and logs, HA, and nodes that fail."""

from pve_steward.simulator import Fault
from pve_steward.simulator.state.ha import HaResource, HaRule
from tests.simulator.replaying import recorded_data


async def a_paused_and_a_hibernated_vm_in_the_list(lab):
    lab.guests_as_in("resources/paused")
    await lab.do("POST", "/nodes/pve3/qemu/105/status/suspend")
    await lab.play("resources/paused")
    await lab.do("POST", "/nodes/pve3/qemu/105/status/suspend", todisk=1)
    await lab.play("resources/hibernated")


async def new_guests_inherit_the_samples_of_deleted_ones(lab):
    await _replace_before_the_next_sample(lab, "resources/id-reused", [106])


async def the_statistics_daemon_hangs(lab):
    await _replace_before_the_next_sample(lab, "resources/pvestatd-stuck", [102, 104, 105])


async def _replace_before_the_next_sample(lab, name, vmids):
    lab.guests_as_in(name)
    await lab.wait(60)
    lab.sim.stats_lag = 1000
    lab.sim.settle()
    for vmid in vmids:
        old = lab.sim.guests[vmid]
        await lab.do("DELETE", f"/nodes/{old.node}/qemu/{vmid}")
        tags = {key: value for key, value in old.config.items() if key == "tags"}
        await lab.do("POST", f"/nodes/{old.node}/qemu", vmid=vmid, name="fresh", start=1, **tags)
    await lab.play(name)


async def the_settings_and_history_of_a_cluster(lab):
    lab.vm(102, "pve2", ha="started")
    lab.container(101, "pve2")
    lab.sim.ha.rules["pin"] = HaRule("pin", "node-affinity", "vm:102", "pve1:1,pve2:2", strict=True)
    await lab.play("state/cluster/ha/*", "state/cluster/config/nodes", "state/cluster/config/qdevice")
    await lab.play("state/nodes/pve2/status", "rrddata/*")


async def the_latest_tasks(lab):
    lab.tasks_as_in("cluster-tasks")
    await lab.play("cluster-tasks")


async def changes_leave_rows_in_the_cluster_log(lab):
    lab.vm(900, "pve1")
    await lab.do("PUT", "/nodes/pve1/qemu/900/config", cipassword="secret", cores=2, description="line one\nline two")
    await lab.do("POST", "/nodes/pve1/qemu/900/config", cores=1)
    await lab.do("PUT", "/nodes/pve1/qemu/900/config", tags="a;b")
    await lab.play("outside/*")
    recorded = [row["msg"] for row in recorded_data("outside/cluster-log") if row["tag"] == "pvedaemon"]
    assert [entry.text for entry in reversed(lab.sim.log)] == [text for text in recorded if text.startswith("update")]


async def a_node_reboots(lab):
    await lab.begin("node/reboot")
    await lab.wait(2)
    await lab.begin("node/rebooting-595")


async def a_node_goes_down_under_a_request(lab):
    """The connection between the nodes was cut, which is the network's doing."""
    lab.sim.faults.append(Fault(path="/nodes/pve3/*", status=596, message="Connection reset by peer"))
    await lab.play("node/rebooting-596")


async def a_node_dies_and_then_another(lab):
    lab.guests_as_in("healthy/resources")
    await lab.wait(60)
    await lab.play("healthy/*")
    lab.sim.nodes["pve3"].online = False
    await lab.wait(20)
    await lab.play("dead-node-early/*", "dead-node/*")
    await lab.wait(13)
    await lab.play("dead-node-t33/*")
    await lab.wait(41)
    await lab.play("dead-node-t74/*")
    await lab.wait(40)
    await lab.begin("dead-node-t131/ha-status", patience=20)
    await lab.wait(12)
    await lab.play("dead-node-t131/resources", "dead-node-t143/*")
    lab.sim.nodes["pve2"].online = False
    await lab.play("no-quorum/*")


async def a_storage_hangs(lab):
    lab.container(100, "pve3", "btr")
    lab.sim.add_storage("hang")
    lab.sim.hung_storages.add(("pve3", "hang"))
    for _ in range(3):
        await lab.play("hung-storage/content")
    await lab.play("hung-storage/unrelated-call")


async def guests_are_put_under_ha(lab):
    lab.guests_as_in("ha/start/read-resources")
    lab.sim.ha.resources.clear()
    lab.sim.guests[102].config["serial0"] = "socket"
    await lab.do("POST", "/cluster/ha/resources", sid="vm:109", state="started")
    await lab.play("ha/add", "ha/status-just-added")
    await lab.wait(60)
    await lab.play("ha/status", "ha/manager-status", "ha/shutdown")
    await lab.wait(60)
    await lab.play("ha/start")


async def ha_drops_a_migration_while_it_stops_a_guest(lab):
    lab.vm(102, "pve2", ha="started", tags="lab")
    await lab.wait(60)
    await lab.play("ha/stop", "ha/migrate-dropped")
    await lab.wait(120)
    assert lab.sim.guests[102].node == "pve2"


async def ha_drops_a_shutdown_while_it_migrates_a_guest(lab):
    lab.vm(102, "pve2", ha="started")
    guest = lab.vm(109, "pve1", ha="started")
    await lab.wait(60)
    await lab.play("ha/migrate", "ha/migrate/by-lrm/task-status", "ha/migrate/by-lrm/task-log")
    await lab.play("ha/status-right-after-migration", "ha/shutdown-dropped")
    await lab.wait(120)
    assert guest.running


async def ha_gives_up_on_a_guest_that_cannot_start(lab):
    lab.vm(102, "pve2", ha="started")
    lab.vm(109, "pve3", ha="started")
    lab.vm(106, "pve1", "local", "stopped", cores=8)
    lab.sim.ha.resources["vm:106"] = HaResource("vm:106", options={"max_relocate": 0})
    await lab.wait(300)
    await lab.play("ha/status-error", "ha/start-in-error")


async def ha_guests_are_rolled_back_restored_and_deleted(lab):
    web = lab.vm(102, "pve2", status="stopped", ha="stopped")
    lab.vm(109, "pve3", status="stopped", ha="stopped")
    lab.sim.add_snapshot(109, "scripted")
    lab.backup_named_in("restore/vm-overwrite-ha", dict(web.config))
    await lab.play("ha/rollback", "restore/vm-overwrite-ha")
    await lab.wait(60)
    await lab.do("POST", "/nodes/pve3/qemu/109/status/stop")
    await lab.wait(60)
    await lab.play("ha/delete")


async def a_node_in_maintenance(lab):
    lab.vm(102, "pve2", ha="started")
    guest = lab.vm(901, "pve3", ha="started")
    lab.vm(940, "pve1", status="stopped")
    await lab.wait(60)
    lab.sim.ha.maintenance.add("pve3")
    await lab.wait(30)
    await lab.play("maintenance/*")
    await lab.wait(120)
    assert guest.node == "pve1"


async def ha_is_disarmed(lab):
    lab.vm(102, "pve2", ha="started")
    guest = lab.vm(901, "pve3", ha="started")
    await lab.wait(60)
    await lab.play("disarm/no-mode", "disarm/freeze")
    await lab.wait(30)
    await lab.play("disarm/freeze/ha-status", "disarm/stop", "disarm/again", "arm")
    await lab.wait(60)
    assert guest.running
    await lab.play("disarm/ignore")
    await lab.wait(30)
    await lab.play("disarm/ignore/*")
    assert not guest.running
