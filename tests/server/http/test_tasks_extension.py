"""A client that declares the tasks extension follows a job as a task."""

import json
import re
from contextlib import AsyncExitStack
from typing import Literal

import pytest
from mcp import Client, Method
from mcp.client.extension import ClientExtension, ResultClaim
from mcp.shared.exceptions import MCPError
from mcp_types import CallToolResult, GetTaskRequestParams, Result
from pydantic import ConfigDict

from pve_steward.jobs.worker_process import WorkerProcess
from pve_steward.server.mcp_server import build_server
from pve_steward.simulator import Fault, presets
from tests.clock import skip, until
from tests.harness import Person, writes
from tests.server.http.site import key_of

START = {"guests": ["build"], "action": "start", "wait_seconds": 5}
STOP_TWO = {"guests": ["web", "wiki"], "action": "stop", "wait_seconds": 5}


class Anything(Result):
    model_config = ConfigDict(extra="allow")


class Created(Anything):
    result_type: Literal["task"]


class TakesTasks(ClientExtension):
    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        return [ResultClaim(result_type="task", model=Created, resolve=self.hand_over)]

    async def hand_over(self, task, context):
        """A real client would poll here. The tests do that themselves."""
        return CallToolResult(content=[], meta={"task": on_the_wire(task)})


class Host:
    """Shows each answer as it is on the wire."""

    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        return (result.meta or {}).get("task") or on_the_wire(result)

    async def stop_two(self):
        plan = (await self.call("power_guests", **STOP_TWO))["structuredContent"]
        return await self.call("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"], wait_seconds=5)

    async def task(self, verb, task_id):
        method = Method(f"tasks/{verb}", GetTaskRequestParams, Anything, name_param="taskId")
        return on_the_wire(await self.client.request(method, GetTaskRequestParams(task_id=task_id)))

    async def refusal(self, verb, task_id):
        with pytest.raises(MCPError) as raised:
            await self.task(verb, task_id)
        return raised.value.error

    async def end_of(self, task_id, sim):
        sim.advance(2000)
        while (task := await self.task("get", task_id))["status"] == "working":
            await skip(1)
        return task


def on_the_wire(result):
    return result.model_dump(by_alias=True, exclude_none=True, exclude={"meta"})


@pytest.fixture
async def host():
    """`await host(assistant)` reaches that assistant's server. A transport may take the assistant's place."""
    async with AsyncExitStack() as stack:

        async def host(server, takes_tasks=True, **options):
            server = build_server(server.toolbox) if hasattr(server, "toolbox") else server
            client = Client(
                server, extensions=[TakesTasks()] if takes_tasks else [], validate_tool_results=False, **options
            )
            return Host(await stack.enter_async_context(client))

        yield host


def slow(sim, **how):
    sim.faults.append(Fault(method="POST", task_seconds=1000, times=1, **how))


def without_ids(result):
    return re.sub(r"j\d{12}|UPID:[^ \"]*", "ID", json.dumps(result, sort_keys=True))


@pytest.mark.parametrize("task_error", [None, f"no luck with {presets.TOKEN_SECRET}"], ids=["done", "failed"])
async def test_a_task_ends_with_the_result_that_the_call_would_have_given(connect, host, sim, task_error):
    twin = presets.build("demo")
    twin.faults.append(Fault(method="POST", task_error=task_error))
    waiting, client = [await host(each) for each in [await connect(twin), await connect(sim)]]
    direct = await waiting.call("power_guests", **START)
    slow(sim, task_error=task_error)
    task = await client.call("power_guests", **START)
    assert (task["resultType"], task["status"], task["statusMessage"]) == ("task", "working", "1 running")
    assert "result" not in await client.task("get", task["taskId"])
    ended = await client.end_of(task["taskId"], sim)
    assert ended["status"] == "completed" and direct["isError"] == bool(task_error)
    assert without_ids(on_the_wire(CallToolResult.model_validate(ended["result"]))) == without_ids(direct)
    assert presets.TOKEN_SECRET not in json.dumps(ended)


async def test_only_a_change_that_still_runs_becomes_a_task(assistant, host, sim):
    client = await host(assistant)
    slow(sim)
    task = await client.call("power_guests", **START)
    for tool, arguments, status in [
        ("get_job", {"job_id": task["taskId"]}, "running"),
        ("get_guest", {"guest": "web"}, "running"),
        ("power_guests", STOP_TWO, "needs_confirmation"),
        ("create_snapshot", {"guests": ["web"], "name": "quick"}, "done"),
    ]:
        assert (await client.call(tool, **arguments))["structuredContent"]["status"] == status


@pytest.mark.parametrize(("takes_tasks", "era", "code"), [(False, "auto", -32021), (True, "legacy", -32601)])
async def test_other_clients_get_no_task(assistant, host, sim, takes_tasks, era, code):
    client = await host(assistant, takes_tasks, mode=era)
    slow(sim)
    job = (await client.call("power_guests", **START))["structuredContent"]
    assert job["status"] == "running"
    assert (TakesTasks.identifier in client.client.server_capabilities.extensions) == (era != "legacy")
    assert {(await client.refusal(verb, job["job_id"])).code for verb in ("get", "update", "cancel")} == {code}


async def test_a_warning_that_only_the_call_knows_is_not_lost_in_a_task(assistant, host, sim):
    client = await host(assistant)
    plan = await client.call("power_guests", **START, dry_run=True)
    slow(sim)
    assistant.toolbox.jobs.worker_process = WorkerProcess(
        ["/nonexistent"], assistant.toolbox.settings, assistant.toolbox.store
    )
    job = await client.call("apply_plan", plan_id=plan["structuredContent"]["plan_id"], wait_seconds=0)
    assert "this job ends with the server" in job["structuredContent"]["warnings"][-1]


@pytest.mark.parametrize("approve", [True, False])
async def test_the_person_is_asked_before_there_is_a_task(connect, host, sim, approve):
    person = Person(approve)
    client = await host(await connect(sim, approval="auto"), elicitation_callback=person)
    slow(sim)
    answer = await client.call("power_guests", **STOP_TWO)
    assert len(person.prompts) == 1
    assert ("taskId" in answer, bool(writes(sim))) == (approve, approve)


async def test_another_server_cancels_a_task_which_holds_back_only_what_was_not_sent(connect, host, sim):
    sim.guests[201].node = "pve1"
    servers = [await connect(sim, target={"parallel": 1}) for _ in range(2)]
    first, second = [await host(each) for each in servers]
    slow(sim)
    task = await first.stop_two()
    assert await second.task("update", task["taskId"]) == {"resultType": "complete"}
    assert await second.task("cancel", task["taskId"]) == {"resultType": "complete"}
    assert (await second.task("get", task["taskId"]))["status"] == "working"
    ended = await second.end_of(task["taskId"], sim)
    assert ended["status"] == "cancelled" and ended["statusMessage"].startswith("1 done, 1 skipped.")
    assert writes(sim) == ["POST /nodes/pve1/qemu/100/status/stop"]


@pytest.mark.parametrize("task_error", [None, "no luck"])
async def test_a_cancellation_that_held_nothing_back_hides_no_result(assistant, host, sim, task_error):
    client = await host(assistant)
    slow(sim, task_error=task_error)
    task = await client.call("power_guests", **START)
    await client.task("cancel", task["taskId"])
    ended = await client.end_of(task["taskId"], sim)
    assert ended["status"] == "completed" and ended["result"].get("isError", False) == bool(task_error)
    await client.task("cancel", task["taskId"])
    assert await client.task("get", task["taskId"]) == ended


async def test_a_task_whose_process_died_is_settled_by_whoever_is_asked(connect, host, sim):
    dying, other = await connect(sim), await connect(sim)
    slow(sim)
    task = await (await host(dying)).call("power_guests", **START)
    await dying.toolbox.worker.drain(0)
    ended = await (await host(other)).end_of(task["taskId"], sim)
    assert ended["result"]["structuredContent"]["status"] == "done" and len(writes(sim)) == 1


async def test_over_http_a_task_is_its_callers_alone(serve, host, sim):
    site = await serve(sim, {"ann": {"access": "full"}, "bob": {"access": "full"}})
    await site.mcp("bob", "legacy")
    reading = await serve(sim, {"ann": {}})
    ann, bob, ann_reading = [
        await host(where.transport(key_of(name))) for where, name in [(site, "ann"), (site, "bob"), (reading, "ann")]
    ]
    assert TakesTasks.identifier in ann.client.server_capabilities.extensions
    slow(sim)
    task_id = (await ann.call("power_guests", **START | {"wait_seconds": 0}))["taskId"]
    for verb in ("get", "update", "cancel"):
        refusal = await bob.refusal(verb, task_id)
        assert refusal.code == -32602 and refusal == await bob.refusal(verb, "j000000000000")
    assert "read-only" in (await ann_reading.refusal("cancel", task_id)).message
    await until(lambda: writes(sim))
    assert (await ann.end_of(task_id, sim))["result"]["structuredContent"]["status"] == "done"
    assert "cancelled" not in json.dumps(site.audit())
