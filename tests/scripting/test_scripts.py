import asyncio

import pytest

from pve_steward.scripting import sandbox
from pve_steward.simulator import Fault, presets
from tests.clock import skip, until
from tests.harness import writes

GROUP = 'await write_api("POST", "/access/groups", {"groupid": "ops"})\n'


async def apply(assistant, ran):
    return await assistant.raw("apply_plan", plan_id=ran["plan"]["plan_id"], confirm=ran["plan"].get("confirm"))


async def test_a_script_joins_reads_without_a_page_limit_and_is_audited(connect):
    sim = presets.sized(3, 70, 0)
    assistant = await connect(sim, access="read")
    code = """
import asyncio
guests = (await list_guests())["rows"]
configs = await asyncio.gather(*[read_api(f"/nodes/pve1/qemu/{id}/config") for id in (100, 102)])
print(len(guests))
{config["name"] for config in configs[:1]}, configs[1]["name"]
"""
    assert await assistant.call("run_script", code=code) == {"result": [["web"], "build"], "printed": "70\n"}
    [entry] = assistant.toolbox.audit.latest(5)
    assert (entry["event"], entry["summary"], entry["status"]) == ("script", "list_guests x1, read_api x2", "done")


async def test_changes_become_one_plan_that_runs_in_order(assistant, sim):
    code = GROUP + (
        'await write_api("PUT", "/access/groups/ops", {"comment": "x"})\n'
        'await power_guests(guests="web", action="stop", dry_run=True)\n'
        'await power_guests(guests="build", action="start")\n'
    )
    ran = await assistant.call("run_script", code=code)
    assert (ran["plan"]["status"], ran["plan"]["risk"], writes(sim)) == ("planned", "destructive", [])
    assert (await apply(assistant, ran))["status"] == "done"
    assert writes(sim) == ["POST /access/groups", "PUT /access/groups/ops", "POST /nodes/pve1/qemu/102/status/start"]


async def test_even_a_safe_plan_waits_and_it_stops_at_a_failure(assistant, sim):
    code = 'await power_guests(guests="build", action="start")\nawait create_snapshot(guests="web", name="after")'
    ran = await assistant.call("run_script", code=code)
    assert (ran["plan"]["risk"], writes(sim)) == ("safe", [])
    sim.faults.append(Fault(path="*/start", task_error="no such ISO"))
    assert (await apply(assistant, ran))["status"] == "failed"
    assert "after" not in sim.guests[100].snapshots


async def test_new_guests_get_different_ids_and_one_guest_takes_several_writes(assistant, sim):
    code = """
import asyncio
await asyncio.gather(*[clone_guest("debian-cloud", name=name) for name in ("one", "two")])
for params in ({"cores": 7}, {"onboot": True}):
    await write_api("PUT", "/nodes/pve1/qemu/102/config", params)
"""
    assert (await apply(assistant, await assistant.call("run_script", code=code)))["status"] == "done"
    ids = {guest.config.get("name"): vmid for vmid, guest in sim.guests.items()}
    assert ids["one"] < ids["two"]
    assert (sim.guests[102].config["cores"], sim.guests[102].config["onboot"]) == (7, 1)


async def test_another_draft_does_not_lift_the_guard_on_a_last_backup(assistant, sim):
    last = sim.add_backup(202, "TrueNas_NVMe")
    code = GROUP + f'await delete_volumes(volumes=["TrueNas_NVMe:{last.name}"])'
    assert "include_last" in str(await assistant.error("run_script", code=code))


async def test_a_change_that_was_not_awaited_is_not_dropped_in_silence(assistant, sim):
    sim.faults.append(Fault(hang=True))
    ran = await assistant.call("run_script", code='power_guests(["web"], "stop")\n1')
    assert "plan" not in ran and "not awaited" in ran["warnings"][0]


async def test_a_script_has_only_the_callers_rights(connect, sim):
    for settings, code, problem in [
        ({"access": "read"}, GROUP, "access_denied"),
        ({"access": "operate"}, GROUP, "access_denied"),
        ({"tools": ["compact", "-write_api"]}, GROUP, "access_denied"),
        ({"target": {"protect": {"guests": ["100"]}}}, 'await power_guests(guests="100", action="stop")', "protected"),
        ({}, 'await apply_plan(plan_id="p1")', "cannot call"),
        ({}, 'await control_job(job_id="j1", action="cancel")', "cannot call"),
        ({}, 'await run_script(code="1")', "cannot call"),
    ]:
        assert problem in str(await (await connect(sim, **settings)).error("run_script", code=code))
    assert not writes(sim)


async def test_a_plan_is_for_one_cluster(connect, sim):
    assistant = await connect({"a": sim, "b": presets.build("demo")})
    code = 'for target in "ab":\n    await power_guests(guests="web", action="stop", target=target)'
    assert "one cluster" in (await assistant.error("run_script", code=code))["message"]


async def test_errors_give_the_line_and_can_be_caught(assistant):
    error = await assistant.error("run_script", code=GROUP + 'await get_guest("wbe")')
    assert error["message"].startswith("Line 2: ValueError: get_guest: not_found")
    assert not assistant.toolbox.records.open_plans()
    assert (await assistant.error("run_script", code="\n\nif"))["message"].startswith("Line 3: SyntaxError")
    code = 'try:\n    await get_guest("wbe")\nexcept ValueError:\n    print("caught")'
    assert await assistant.call("run_script", code=code) == {"printed": "caught\n"}


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("while True:\n    try:\n        pass\n    except BaseException:\n        pass", "TimeoutError"),
        ("'a' * 10**10", "MemoryError"),
        ("def f():\n    return f()\nf()", "RecursionError"),
        ("import socket", "socket"),
        ("open('notes.txt').read()", "Line 1"),
        ("import os\nos.environ['HOME']", "Line 2"),
        (
            "for _ in range(10000):\n    try:\n        await get_guest()\n    except BaseException:\n        pass",
            "calls",
        ),
        ("import asyncio\nawait asyncio.gather(*[read_api('/version') for _ in range(10000)])", "calls"),
        ("for _ in range(2000):\n    print('x' * 1000)", "print 30000 characters"),
        ("x = [1]\nfor _ in range(28):\n    x = [x, x]\nx", "larger"),
        ("x = [1]\nfor _ in range(28):\n    x = [x, x]\nawait list_guests(guests=x)", "larger"),
        ("list_guests()", "not awaited"),
        ("10**5000", "larger"),
        ("#" * 20_001, "at most"),
    ],
    ids=lambda text: text[:24],
)
async def test_each_limit_ends_a_script_and_the_server_goes_on(assistant, sim, code, told):
    assert told in str(await assistant.error("run_script", code=code))
    assert len(sim.requests) <= sandbox.CALLS
    assert assistant.toolbox.audit.latest(1)[0]["status"] in ("script_limit", "script_error")
    assert await assistant.call("run_script", code="1 + 1") == {"result": 2}


async def test_calls_that_still_run_at_the_end_are_cancelled(connect, sim):
    assistant = await connect(sim, target={"timeout": 3600})
    sim.faults.append(hanging := Fault(path="/version", hang=True))
    ran = await assistant.call("run_script", code='read_api("/version")\n(await get_guest("web"))["name"]')
    assert ran["result"] == "web" and "cancelled" in ran["warnings"][0]
    hits = hanging.hits
    call = asyncio.create_task(assistant.error("run_script", code='await read_api("/version")'))
    await until(lambda: hanging.hits > hits)
    await skip(sandbox.WALL_SECONDS)
    assert "ran for more" in (await call)["message"]
    await asyncio.sleep(0)
    assert not [task for task in asyncio.all_tasks() if "Connection._request" in repr(task)]


async def test_the_description_states_the_limits_that_are_enforced(assistant):
    stated = (
        f"{sandbox.CODE_CHARACTERS // 1000}k characters, {sandbox.CPU_SECONDS} s CPU, {sandbox.WALL_SECONDS} s, "
        f"{sandbox.MEMORY_MIB} MiB, {sandbox.CALLS} calls, {sandbox.OUTPUT_CHARACTERS // 1000}k characters out"
    )
    assert stated in assistant.tools["run_script"].description


async def test_the_compact_toolset_reaches_the_other_tools(connect, sim):
    assistant = await connect(sim, tools=["compact"])
    assert set(assistant.tools) == {"search_api", "run_script", "get_job", "apply_plan"}
    assert "power_guests" in assistant.tools["run_script"].description
    assert "shutdown" in (await assistant.call("search_api", query="power_guests"))["parameters"]["action"]
    await apply(assistant, await assistant.call("run_script", code='await power_guests(["web"], "stop")'))
    assert sim.guests[100].status == "stopped"
