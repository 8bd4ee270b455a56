"""No guest goes on the network with the address of a running one, or beside its original, unless someone says yes."""

import pytest

from pve_steward.simulator import Fault, presets
from tests.harness import writes

NAS = "TrueNas_NVMe"
WIKI_IP = "10.20.0.201/16"
TWIN = {"name": "twin", "ip": WIKI_IP}


def raw(method, path, **params):
    return {"method": method, "path": path, "params": params}


def asks_about(plan, other):
    return plan["status"] == "needs_confirmation" and any(other in text for text in plan.get("warnings", []))


async def start(assistant, guest):
    return await assistant.call("power_guests", guests=[str(guest)], action="start")


@pytest.fixture
def twin(sim):
    nic = f"name=eth0,bridge=vmbr0,hwaddr={sim.new_mac()},ip={WIKI_IP}"
    return sim.add_guest(500, "twin", kind="lxc", node="pve1", status="stopped", net0=nic, onboot=1)


@pytest.fixture
def image(sim):
    sim.add_volume("local:vztmpl/twin.tar.zst")
    return {"image": "twin.tar.zst", "node": "pve1"}


async def test_a_new_guest_with_a_running_guests_ip_asks_in_one_call_or_two(assistant, sim, image):
    assert asks_about(await assistant.call("create_guest", **TWIN | image, start=True), "10.20.0.201 from wiki (201)")
    assert not writes(sim)
    made = await assistant.call("create_guest", **TWIN | image)
    assert made["status"] == "done"
    assert asks_about(await start(assistant, made["result"]["vmid"]), "wiki (201)")
    assert not sim.guests[made["result"]["vmid"]].running


@pytest.mark.parametrize(
    "request_",
    [
        raw("POST", "/nodes/pve1/lxc/500/status/start"),
        raw("POST", "/nodes/pve1/startall"),
        raw("POST", "/nodes/pve1/status", command="reboot"),
        raw("POST", "/cluster/bulk-action/guest/start", vms=[500]),
        raw("POST", "/cluster/ha/resources", sid="ct:500"),
        raw("POST", "/nodes/pve1/lxc/500/snapshot/old/rollback", start=1),
    ],
    ids=lambda request: request["path"],
)
async def test_every_way_to_start_is_judged(connect, sim, twin, request_):
    sim.add_snapshot(500, "old")
    assert asks_about(await (await connect(sim)).call("write_api", **request_), "wiki (201)")
    guarded = await connect(sim, target={"protect": {"guests": ["201"]}})
    assert (await guarded.error("write_api", **request_))["code"] == "protected"
    assert not writes(sim)


async def test_a_mac_counts_as_an_ip_does(assistant, sim):
    sim.guests[102].config["net0"] = sim.guests[100].config["net0"].lower()
    assert asks_about(await start(assistant, "build"), "from web (100)")


async def test_an_edit_of_a_running_guest_names_the_other(assistant):
    assert asks_about(await assistant.call("configure_guest", guest="dns", ip=WIKI_IP), "dns (200) will take")


async def test_a_guest_that_allow_hides_is_neither_harmed_nor_named(connect, sim, twin):
    assistant = await connect(sim, target={"allow": {"guests": ["500"]}})
    assert (await assistant.error("power_guests", guests=["500"], action="start"))["code"] == "out_of_scope"
    assert "wiki" not in assistant.text and "(201)" not in assistant.text and not writes(sim)


async def test_a_new_ip_is_compared_with_leases_and_with_the_nodes(assistant, sim, image):
    new = {"name": "new", "start": True} | image
    assert asks_about(await assistant.call("create_guest", **new, ip="10.20.0.200/16"), "from dns (200)")
    plan = await assistant.call("create_guest", **new, ip=f"{sim.nodes['pve2'].ip}/24")
    assert asks_about(plan, "from the node pve2") and plan["risk"] == "destructive"
    assert not writes(sim)


async def test_a_clone_does_not_start_with_its_node_unasked(assistant, sim):
    sim.add_snapshot(201, "old")
    request = raw("POST", "/nodes/pve2/lxc/201/clone", newid=500, snapname="old")
    assert asks_about(await assistant.call("write_api", **request), "next boot")
    assert (await assistant.call("clone_guest", guest="wiki", snapshot="old", name="c", vmid=500))["status"] == "done"
    assert not sim.guests[500].config["onboot"]


@pytest.mark.parametrize("apart", [",link_down=1", ",tag=30"])
async def test_a_guest_off_that_network_starts_unasked(assistant, twin, apart):
    twin.config["net0"] += apart
    assert (await start(assistant, 500))["status"] == "done"


async def test_two_guests_of_one_plan_meet(assistant, sim, twin):
    await assistant.change("power_guests", guests=["wiki"], action="stop")
    assert asks_about(await assistant.call("power_guests", guests=["wiki", "twin"], action="start"), "wiki (201)")
    assert (await start(assistant, "twin"))["status"] == "done"
    assert asks_about(await start(assistant, "wiki"), "twin (500)")


async def test_a_guest_that_an_earlier_step_stops_is_no_victim(assistant, twin):
    code = (
        'await power_guests(guests=["wiki"], action="shutdown")\nawait power_guests(guests=["twin"], action="start")\n'
    )
    await assistant.call("run_script", code=code)
    assert "start twin (500)" in assistant.text and "take the address" not in assistant.text


@pytest.mark.parametrize("original", ["web", "dns"])
async def test_a_restored_copy_asks_before_it_runs_beside_its_original(assistant, sim, original):
    assert asks_about(await assistant.call("restore_backup", guest=original, start=True), f"beside {original} (")
    await assistant.change("restore_backup", guest=original, new_id=500)
    assert asks_about(await start(assistant, 500), f"beside {original} (")
    await assistant.change("power_guests", guests=["500"], action="start")
    await assistant.change("power_guests", guests=["500"], action="stop")
    assert (await start(assistant, 500))["status"] == "done"


@pytest.mark.parametrize("source", [{"guest": "web"}, {"guest": "dns", "snapshot": "old"}])
async def test_a_clone_asks_before_it_runs_beside_its_original(assistant, sim, source):
    sim.add_snapshot(200, "old")
    beside = f"beside {source['guest']} ("
    assert asks_about(await assistant.call("clone_guest", **source, name="copy", start=True), beside)
    await assistant.change("clone_guest", **source, name="copy", vmid=500)
    assert asks_about(await start(assistant, 500), beside)
    assert (await start(assistant, "build"))["status"] == "done"


async def test_a_clone_that_keeps_its_sources_ip_asks_too(assistant, sim):
    sim.add_snapshot(201, "old")
    plan = await assistant.call("clone_guest", guest="wiki", snapshot="old", name="copy", start=True)
    assert asks_about(plan, "10.20.0.201 from wiki (201)") and not writes(sim)


@pytest.mark.parametrize("original", ["web", "dns"])
async def test_an_original_asks_before_it_returns_beside_its_copy(assistant, original):
    await assistant.change("power_guests", guests=[original], action="shutdown")
    assert (await assistant.call("clone_guest", guest=original, name="copy", vmid=500, start=True))["status"] == "done"
    assert asks_about(await start(assistant, original), "500")


async def test_a_copy_asks_on_a_node_where_its_id_ran_in_an_earlier_life(assistant, sim):
    sim.add_task("qmstart", 500, node="pve2", age_days=9)
    sim.add_task("qmigrate", 500, node="pve2", age_days=8)
    await assistant.change("restore_backup", guest="web", new_id=500, node="pve1")
    await assistant.change("migrate_guests", guests=["500"], node="pve2")
    assert asks_about(await start(assistant, 500), "beside web (100)")


async def test_a_copy_that_has_run_does_not_ask_again_after_a_failover(assistant, sim):
    await assistant.change("restore_backup", guest="web", new_id=500, node="pve1", storage="ceph-vm")
    for action in ("start", "stop"):
        await assistant.change("power_guests", guests=["500"], action=action)
    await assistant.change("write_api", **raw("POST", "/cluster/ha/resources", sid="vm:500", state="stopped"))
    sim.guests[500].node = "pve2"
    assert (await start(assistant, 500))["status"] == "done"


async def test_a_copy_is_named_when_its_link_comes_up(assistant, sim):
    await assistant.change("restore_backup", guest="web", new_id=500)
    await assistant.change("configure_guest", guest="500", options={"net0": {"link_down": 1}})
    assert (await start(assistant, 500))["status"] == "done"
    plan = await assistant.call("configure_guest", guest="500", options={"net0": {"link_down": None}})
    assert asks_about(plan, "beside web (100)")


async def test_clones_of_a_template_are_no_copies_of_each_other(assistant, sim):
    for vmid in (500, 501):
        await assistant.change("clone_guest", guest="debian-cloud", name=f"fresh{vmid}", vmid=vmid)
        assert (await start(assistant, vmid))["status"] == "done"


async def test_a_node_that_does_not_answer_holds_up_only_a_new_address(assistant, sim, image):
    sim.faults.append(Fault(path="/nodes/pve2/*/config", status=595, times=None))
    assert (await start(assistant, "build"))["status"] == "done"
    assert asks_about(await assistant.call("create_guest", **TWIN | image, start=True), "cannot be ruled out")


async def test_in_a_large_cluster_an_everyday_start_reads_only_the_newcomers(connect):
    sim = presets.sized(3, 300, 0)
    assistant = await connect(sim)
    await assistant.change("power_guests", guests=["201"], action="shutdown")
    sim.requests.clear()
    assert (await assistant.call("power_guests", guests=["201"], action="start", dry_run=True))["risk"] == "safe"
    assert len(sim.requests) < 25
    await assistant.change("power_guests", guests=["205"], action="shutdown")
    assert (await assistant.error("configure_guest", guest="205", ip="10.20.0.203/16"))["code"] == "in_use"
    await assistant.change("configure_guest", guest="205", ip=WIKI_IP)
    await assistant.change("power_guests", guests=["205"], action="start")
    assert asks_about(await start(assistant, 201), "grafana (205)")
