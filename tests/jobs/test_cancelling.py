"""Only a person stops a job. A host says why it cancels a call, or does not."""

import asyncio

import pytest
from mcp_types import CancelledNotification, CancelledNotificationParams

from pve_steward.simulator import Fault
from tests.clock import skip, until
from tests.harness import writes

APPLY_PLAN_REQUEST_ID = 4  # After the greeting, the tool list and the script.
RESTART_TWO = """
await power_guests(guests=["web", "wiki"], action="stop")
await power_guests(guests=["web", "wiki"], action="start")
"""


@pytest.mark.parametrize(
    ("reason", "sent"),
    [
        ("McpError: MCP error -32001: Request timed out", ["100 stop", "201 stop", "100 start", "201 start"]),
        ("TimeoutError: The operation was aborted due to timeout", ["100 stop", "201 stop", "100 start", "201 start"]),
        ("User requested cancellation", ["100 stop"]),
        ("AbortError: This operation was aborted", ["100 stop", "100 start"]),
        (None, ["100 stop", "100 start"]),
    ],
)
async def test_what_a_cancellation_stops_depends_on_its_reason(connect, sim, reason, sent):
    sim.guests[201].node = "pve1"
    assistant = await connect(sim, target={"parallel": 1}, era="legacy")
    plan = (await assistant.call("run_script", code=RESTART_TWO))["plan"]
    sim.faults.append(Fault(method="POST", task_seconds=1000, times=1))
    call = asyncio.create_task(assistant.raw("apply_plan", plan_id=plan["plan_id"], confirm=plan["summary"]))
    await until(lambda: writes(sim))
    params = CancelledNotificationParams(request_id=APPLY_PLAN_REQUEST_ID, reason=reason)
    await assistant.client.session.send_notification(CancelledNotification(params=params))
    await asyncio.sleep(2)
    sim.advance(2000)
    await skip(5)
    await assistant.toolbox.worker.drain(None)
    call.cancel()
    assert [" ".join(each.split("/")[4::2]) for each in writes(sim)] == sent


async def test_over_mcp_a_call_answers_before_a_hosts_timeout(assistant, sim, clock):
    sim.faults.append(Fault(method="POST", task_seconds=1000))
    began = clock.monotonic()
    job = await assistant.call("power_guests", guests=["build"], action="start", wait_seconds=3600)
    assert job["status"] == "running" and clock.monotonic() - began < 55
    for job_id in (job["job_id"], sim.tasks.running()[-1].upid):
        began = clock.monotonic()
        assert (await assistant.call("get_job", job_id=job_id, wait_seconds=3600))["status"] == "running"
        assert 45 < clock.monotonic() - began < 55
