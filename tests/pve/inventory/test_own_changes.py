"""Our own changes show at once, although Proxmox's samples lag."""

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from tests.clock import skip
from tests.harness import writes

LAG = 200


@pytest.fixture
def sim():
    return presets.build("demo", stats_lag=LAG)


async def listed(assistant, guest, *fields):
    [row] = await assistant.rows("list_guests", guests=[guest], fields=list(fields))
    return tuple(row.get(field) for field in fields)


def asked_of_nodes(sim):
    return [request.path for request in sim.requests if request.path.startswith("/nodes/")]


async def test_a_guest_under_a_freed_id_is_started_by_its_name(assistant, sim):
    sim.add_guest(300, "old", template=1)
    await assistant.change("delete_guests", guests=["old"])
    await skip(LAG)
    await assistant.change("create_guest", name="fresh", image="standard", vmid=300)
    sampled = await assistant.call("read_api", path="/cluster/resources", params={"type": "vm"})
    assert '"old"' in assistant.text, sampled

    await assistant.change("power_guests", guests=["fresh"], action="start")
    assert sim.guests[300].running
    assert await listed(assistant, "300", "name", "status") == ("fresh", "running")
    assert (await assistant.error("power_guests", guests=["old"], action="stop"))["code"] == "not_found"


async def test_a_renamed_guest_has_its_new_name_in_another_process_too(assistant, connect, sim):
    await assistant.change("configure_guest", guest="web", name="www")
    for each in (assistant, await connect(sim, access="read")):
        assert (await each.call("get_guest", guest="www"))["id"] == 100
        assert (await each.error("get_guest", guest="web"))["code"] == "not_found"


@pytest.mark.parametrize(
    ("tool", "arguments", "shown"),
    [
        ("power_guests", {"guests": ["late"], "action": "stop"}, {"status": "stopped", "cpu_pct": 0}),
        ("power_guests", {"guests": ["late"], "action": "pause"}, {"status": "paused"}),
        ("power_guests", {"guests": ["late"], "action": "reboot"}, {"uptime_days": 0}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/qemu/300/status/stop"}, {"status": "stopped"}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/stopall"}, {"status": "stopped"}),
        ("write_api", {"method": "POST", "path": "/nodes/pve1/qemu/301/template"}, {"status": "template"}),
        ("configure_guest", {"guest": "301", "cores": 6, "memory": "8G"}, {"cores": 6, "max_mem_gib": 8}),
        (
            "write_api",
            {"method": "PUT", "path": "/nodes/pve1/qemu/301/resize", "params": {"disk": "scsi0", "size": "20G"}},
            {"disk_gib": 20},
        ),
    ],
)
async def test_a_change_is_listed_at_once(assistant, sim, tool, arguments, shown):
    sim.add_guest(300, "late", node="pve1")
    sim.add_guest(301, "off", node="pve1", status="stopped")
    await assistant.change(tool, **arguments)
    assert await listed(assistant, "301" if "301" in str(arguments) else "300", *shown) == tuple(shown.values())


async def test_an_ha_stop_is_listed_at_once(assistant):
    await assistant.change("power_guests", guests=["db"], action="stop")
    assert await listed(assistant, "db", "status") == ("stopped",)


async def test_a_rollback_brings_back_the_name_at_once(assistant, sim):
    guest = sim.add_guest(300, "before", status="stopped")
    sim.add_snapshot(300, "then")
    guest.config["name"] = "after"
    await assistant.change("rollback_snapshot", guest="after", name="then")
    assert await listed(assistant, "300", "name") == ("before",)


async def test_a_clone_and_a_restore_do_not_show_as_the_guests_whose_ids_they_took(assistant, sim):
    sim.add_guest(302, "source", status="stopped")
    sim.add_backup(302, "Backups")
    for vmid in (300, 301):
        sim.add_guest(vmid, template=1)
    await assistant.change("delete_guests", guests=["300-301"])
    await assistant.change("clone_guest", guest="source", name="copy", vmid=300)
    await assistant.change("restore_backup", guest="source", new_id=301)
    for vmid in (300, 301):
        assert await listed(assistant, str(vmid), "name", "status") == (sim.guests[vmid].name, "stopped")


async def test_a_guest_is_read_on_the_node_that_it_has_just_moved_to(assistant, sim):
    sim.add_guest(300, "before", node="pve1", status="stopped")
    await assistant.change("configure_guest", guest="before", name="after")
    await assistant.change("migrate_guests", guests=["after"], node="pve2")
    assert await listed(assistant, "after", "id", "node") == (300, "pve2")


async def test_a_change_that_cannot_be_read_back_is_said_to_lag(assistant, sim):
    await assistant.change("power_guests", guests=["web"], action="stop")
    sim.faults.append(Fault(path="*/100/status/current", hang=True))
    assert "100 may not show the last change" in (await assistant.call("list_guests"))["warnings"][0]


async def test_an_outside_change_right_after_ours_is_not_hidden(assistant, sim):
    await assistant.change("configure_guest", guest="web", name="www")
    sim.guests[100].config["name"] = "theirs"
    assert await listed(assistant, "100", "name") == ("theirs",)


async def test_many_changed_guests_cost_one_list_until_the_samples_agree(assistant, sim):
    for vmid in range(300, 306):
        sim.add_guest(vmid, node="pve1")
    await assistant.change("power_guests", guests=["300-305"], action="pause")
    sim.requests.clear()
    assert len(await assistant.rows("list_guests", status="paused")) == 6
    assert asked_of_nodes(sim) == ["/nodes/pve1/qemu"]

    await skip(LAG)
    await assistant.call("list_guests")
    sim.requests.clear()
    assert len(await assistant.rows("list_guests", status="paused")) == 6
    assert not asked_of_nodes(sim)


async def test_the_scope_goes_by_the_new_guests_name(connect, sim):
    sim.add_guest(300, "vault", status="stopped")
    assistant = await connect(sim, target={"allow": {"guests": ["ci-*", "9000"]}, "protect": {"guests": ["vault"]}})
    await assistant.call("list_guests")
    del sim.guests[300]
    await assistant.change("create_guest", name="ci-1", image="standard", vmid=300, start=True)
    assert await listed(assistant, "ci-1", "id", "status") == (300, "running")
    await assistant.change("power_guests", guests=["ci-1"], action="stop")


async def test_an_inherited_name_never_selects_a_guest_that_has_none(assistant, sim):
    await assistant.call("list_guests")
    del sim.guests[100].config["name"]
    assert (await assistant.error("power_guests", guests=["web"], action="stop"))["code"] == "plan_stale"
    assert not writes(sim)
