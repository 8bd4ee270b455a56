"""We leave each node one of its three workers, whatever is silent or hangs there."""

import asyncio
import time

import httpx2
import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from tests.clock import skip, until
from tests.simulator.client import Client

SILENT = range(300, 308)


@pytest.fixture
def sim():
    return presets.build("healthy")


@pytest.fixture
def silent(sim):
    return [sim.add_guest(vmid, node="pve1", agent_silent=True) for vmid in SILENT]


def agents_asked(sim):
    return [int(each.path.split("/")[4]) for each in sim.requests if "/agent/" in each.path]


def requests_to(sim, storage):
    return [each for each in sim.requests if f"/storage/{storage}/" in each.path and "rrd" not in each.path]


def hang(sim, storage, *nodes):
    if storage not in sim.storages:
        sim.add_storage(storage, nodes=list(nodes))
    sim.hung_storages |= {(node, storage) for node in nodes}


async def wait_of_another_client(sim, node):
    began = time.monotonic()
    await Client(sim)("GET", f"/nodes/{node}/qemu")
    return time.monotonic() - began


async def test_silent_agents_never_hold_more_than_two_workers(assistant, sim, silent):
    sim.workers.seconds = 0.02
    calls = asyncio.gather(
        assistant.call("list_guests", addresses=True),
        assistant.call("check_health", include=["guests"]),
        assistant.call("get_metrics", guests=["web"]),
        assistant.change("power_guests", guests=["build"], action="start"),
    )
    await until(lambda: set(agents_asked(sim)) & set(SILENT))
    await skip(1)
    assert max(sim.workers.peak.values()) == 2
    assert await wait_of_another_client(sim, "pve1") < 0.1
    sim.workers.peak.clear()
    await calls
    assert max(sim.workers.peak.values()) == 2


@pytest.fixture
async def two_processes(connect, sim):
    """As a server and its worker process, they share nothing but the state folder."""
    first, second = await connect(sim), await connect(sim)
    await first.change("configure_guest", guest="build", notes="The first change makes the state folder.")
    return first, second


async def test_two_processes_share_the_two_workers_and_take_turns(two_processes, sim, silent):
    reader, changer = two_processes
    survey = asyncio.create_task(reader.call("list_guests", addresses=True))
    await until(lambda: set(agents_asked(sim)) & set(SILENT))
    await changer.change("configure_guest", guest="build", notes="Beside a survey.")
    assert not survey.done()
    await asyncio.gather(survey, changer.call("list_guests", addresses=True))
    assert sim.workers.peak["pve1"] == 2


async def test_two_processes_send_a_hung_storage_one_request(two_processes, sim):
    hang(sim, "usb", "pve3")
    for process in (*two_processes, *two_processes):
        assert "usb on pve3" in " ".join((await process.call("analyze_backups"))["warnings"])
        assert await process.rows("list_volumes", storage="local", node="pve3")
    assert (len(requests_to(sim, "usb")), sim.workers.peak["pve3"]) == (1, 2)


async def test_a_plan_made_beside_a_hung_storage_can_be_applied(assistant, sim):
    hang(sim, "usb", "pve1")
    plan = await assistant.call("delete_guests", guests=["build"])
    assert "usb on pve1" in str(plan["warnings"])
    await skip(30)
    await assistant.apply_to_its_end(plan)
    assert 102 not in sim.guests


async def test_guests_without_an_agent_and_silent_ones_each_get_their_own_cause(assistant, sim, silent):
    del sim.guests[100].config["agent"]
    warnings = (await assistant.call("list_guests", guests=["100", "300", "301"], addresses=True))["warnings"]
    assert sorted(warning.split(". ")[0] for warning in warnings) == [
        "Could not read the addresses of vm300 (300), vm301 (301): QEMU guest agent is not running",
        "Could not read the addresses of web (100): No QEMU guest agent configured",
    ]


async def test_silent_and_paused_vms_are_not_asked_again_at_once(assistant, sim, silent):
    sim.guests[100].paused = True
    await assistant.call("list_guests", addresses=True)
    answer = await assistant.call("list_guests", addresses=True)
    assert sorted(vmid for vmid in agents_asked(sim) if vmid in (100, *SILENT)) == list(SILENT)
    assert "vm300 (300)" in answer["warnings"][0] and "agent is not running" in answer["warnings"][0]


@pytest.mark.parametrize("reason", ["time", "reboot", "get_guest"])
async def test_a_silence_is_forgotten(assistant, sim, silent, reason):
    await assistant.call("list_guests", addresses=True)
    silent[0].agent_silent = False
    if reason == "time":
        await skip(300)
    elif reason == "reboot":
        await assistant.change("power_guests", guests=["300"], action="reboot")
    else:
        await assistant.call("get_guest", guest="300", include=["addresses"])
    rows = await assistant.rows("list_guests", addresses=True)
    assert next(row["addresses"] for row in rows if row["id"] == 300)


async def test_a_change_does_not_wait_for_a_long_survey(assistant, sim):
    for vmid in range(300, 360):
        sim.add_guest(vmid, node="pve1")
    sim.workers.seconds = 0.5
    survey = asyncio.create_task(assistant.call("list_guests", addresses=True))
    await until(lambda: agents_asked(sim))
    await assistant.change("power_guests", guests=["build"], action="start")
    assert len(agents_asked(sim)) < 30
    assert "warnings" not in await survey


async def test_a_guest_whose_turn_did_not_come_is_not_called_silent(assistant, sim):
    for vmid in range(300, 330):
        sim.add_guest(vmid, node="pve1")
    sim.workers.seconds = 3
    [warning] = (await assistant.call("list_guests", addresses=True))["warnings"]
    assert "Not reached in 40 s" in warning


async def test_calls_that_need_no_worker_go_many_at_a_time(assistant, sim, silent):
    sim.latency = 1
    began = time.monotonic()
    await assistant.call("list_guests", address="BC:24:11:00:00:00")
    assert time.monotonic() - began < 6


async def test_a_write_that_we_gave_up_on_still_counts(connect, sim, silent):
    assistant = await connect(sim, target={"timeout": 4})
    sim.faults.append(Fault(method="POST", path="*/102/status/start", delay=25))
    assert (await assistant.attempt("power_guests", guests=["build"], action="start"))["status"] != "done"
    await assistant.call("list_guests", addresses=True)
    assert sim.workers.peak["pve1"] == 2


@pytest.mark.parametrize("node", ["pve1", "pve3"])
async def test_a_hung_storage_gets_one_request_until_it_answers(assistant, sim, node):
    hang(sim, "usb", node)
    report = await assistant.read("check_health")
    assert [(row["code"], row["evidence"]) for row in report["findings"]] == [
        ("storage_unreachable", f"usb on {node}: no answer in time, so it is slow or hangs")
    ]
    for pause in (0, 60, 600):
        await skip(pause)
        assert f"usb on {node}" in " ".join((await assistant.call("analyze_backups"))["warnings"])
        assert await assistant.rows("list_volumes", storage="local", node=node)
        await assistant.call("check_health")
    assert (len(requests_to(sim, "usb")), sim.workers.peak[node]) == (1, 2)
    sim.hung_storages.clear()
    assert "warnings" not in await assistant.call("analyze_backups")


async def test_a_shared_storage_that_hangs_everywhere_gets_one_request(assistant, sim):
    hang(sim, "TrueNas_NVMe", *sim.nodes)
    await assistant.call("check_health")
    for pause in (0, 60, 600):
        await skip(pause)
        await assistant.raw("list_backups", node="pve2")
        await assistant.call("check_health")
    assert len(requests_to(sim, "TrueNas_NVMe")) == 1


async def test_a_shared_storage_that_hangs_on_one_node_is_listed_through_another(assistant, sim):
    hang(sim, "TrueNas_NVMe", "pve1")
    await assistant.call("check_health")
    await skip(60)
    assert await assistant.rows("list_backups")


async def test_hung_storages_leave_the_last_worker_and_sound_ones_are_not_blamed(assistant, sim):
    for name in ("a1", "a2", "a3"):
        hang(sim, name, "pve3")
    for pause in (0, 60):
        await skip(pause)
        report = await assistant.read("check_health")
        assert "local" not in str(report["findings"])
    assert sim.workers.peak["pve3"] == 2
    assert await wait_of_another_client(sim, "pve3") < 0.1
    error = await assistant.error("read_api", path="/nodes/pve3/qemu")
    assert (error["code"], error["retry"], "a1, a2" in error["message"]) == ("busy", "later", True)


async def test_the_status_of_a_sound_storage_is_not_asked_beside_a_hung_one(assistant, sim):
    hang(sim, "usb", "pve3")
    await assistant.call("analyze_backups")
    await skip(30)
    assert "usb" in (await assistant.error("read_api", path="/nodes/pve3/storage/local/status"))["message"]
    assert sim.workers.held("pve3") == 1


async def test_a_command_does_not_ask_the_storage_that_hung_an_earlier_one(connect, sim):
    hang(sim, "usb", "pve3")
    for _ in range(4):
        process = await connect(sim)
        assert "usb on pve3" in str((await process.call("check_health"))["findings"])
        await process.toolbox.close()
        await skip(120)
    assert len(requests_to(sim, "usb")) == 1


async def test_a_storage_that_is_measured_but_hangs_when_listed_is_left_alone(assistant, sim):
    sim.faults.append(Fault(path="*/TrueNas_NVMe/content", hang=True))
    for _ in range(6):
        await assistant.call("analyze_backups")
        await skip(60)
    assert len(requests_to(sim, "TrueNas_NVMe")) == 2


async def test_a_backup_server_that_lists_in_twelve_seconds_is_not_critical(assistant, sim):
    sim.add_storage("pbs", "pbs")
    sim.add_backup(100, "pbs")
    sim.faults.append(Fault(path="*/pbs/content", delay=12))
    report = await assistant.call("check_health")
    assert "findings" not in report and "backups of pbs" in report["unchecked"][0]
    assert await assistant.rows("list_backups", storage="pbs")


async def test_a_slow_storage_is_a_warning_and_a_hung_one_becomes_critical(assistant, sim):
    sim.faults.append(Fault(path="*/TrueNas_NVMe/content", delay=12))
    for _ in range(2):
        assert (await assistant.call("check_health"))["verdict"] == "warning"
        await skip(60)
    hang(sim, "usb", "pve3")
    await assistant.call("check_health")
    await skip(60)
    worst = (await assistant.read("check_health"))["findings"][0]
    assert (worst["severity"], "usb on pve3" in worst["evidence"]) == ("critical", True)


async def test_two_storages_that_stay_dead_do_not_close_their_node_for_good(assistant, sim):
    for name in ("a1", "a2"):
        hang(sim, name, "pve3")
    await assistant.call("analyze_backups")
    await skip(60)
    # The administrator unmounts them by force, and their server stays away.
    sim.hung_storages.clear()
    for name in ("a1", "a2"):
        sim.storages[name].offline_on.add("pve3")
    await skip(60)
    assert await assistant.rows("list_volumes", storage="local", node="pve3")


async def test_two_storages_that_list_slowly_do_not_close_their_node_for_an_hour(assistant, sim):
    for name in ("a1", "a2"):
        sim.add_storage(name, nodes=["pve3"])
        sim.faults.append(Fault(path=f"*/{name}/content", delay=40))
    for _ in range(2):
        await assistant.call("analyze_backups")
        await skip(60)
    assert await assistant.rows("list_volumes", storage="local", node="pve3")


async def test_storages_are_not_blamed_where_other_clients_hold_every_worker(assistant, sim):
    hang(sim, "usb", "pve3")
    client = Client(sim)
    for _ in range(3):
        with pytest.raises(httpx2.ReadTimeout):
            await client("GET", "/nodes/pve3/storage")
    assert [row["code"] for row in (await assistant.read("check_health"))["findings"]] == ["node_unresponsive"]


async def test_addresses_are_found_on_a_node_whose_statistics_are_stuck(assistant, sim):
    sim.nodes["pve1"].reports = False
    answer = await assistant.read("list_guests", guests=["100", "102"], addresses=True)
    assert [bool(row["addresses"]) for row in answer["rows"]] == [True, False]
    assert "Could not read" not in str(answer)
