"""The installed command, as hosts, people and timers start it."""

import asyncio
import json
import os

import pytest
from mcp import Client, StdioServerParameters

from pve_steward.simulator import Fault
from tests.harness import COMMAND, Assistant, Person, writes

pytestmark = pytest.mark.posix

STOP = ["call", "power_guests", "--guests", "web", "--action", "stop"]


async def run(*arguments, environment=None, typed=None):
    """With `typed`, standard input is a terminal."""
    keyboard, terminal = os.openpty()
    os.write(keyboard, (typed or "").encode())
    stdin, pipe = terminal if typed else asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    env = os.environ | (environment or {})
    process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, env=env, stdin=stdin, stdout=pipe, stderr=pipe)
    out, errors = await process.communicate()
    os.close(keyboard)
    os.close(terminal)
    return process.returncode, out.decode(), errors.decode()


@pytest.fixture
async def environment(https, sim):
    return (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full"}


@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_the_python_client_reads_and_confirms_a_change_over_stdio_and_https(environment, sim, era):
    person = Person(True)
    server = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=dict(os.environ) | environment)
    async with Client(server, mode=era, elicitation_callback=person) as client:
        assistant = Assistant(client, (await client.list_tools()).tools)
        assert (client.protocol_version == "2026-07-28") == (era == "auto")
        assert (await assistant.call("list_guests"))["total"] == len(sim.guests)
        assert (await assistant.call("power_guests", guests=["web"], action="shutdown"))["status"] == "done"
    assert (len(person.prompts), sim.guests[100].status) == (1, "stopped")


async def test_call_prints_a_table_or_json_and_no_terminal_sequence(environment, sim):
    sim.add_guest(300, "evil\x1b]0;x\x07")
    status, table, _ = await run("call", "list_guests", "--fields", "id,name", environment=environment)
    assert (status, table.splitlines()[1].split(), "\x1b" in table) == (0, ["100", "web"], False)
    _, text, _ = await run(
        "call", "list-guests", "--guests", "web", "--guests", "dns", "--json", environment=environment
    )
    assert [row["name"] for row in json.loads(text)["rows"]] == ["web", "dns"]


async def test_call_asks_before_a_change(environment, sim):
    assert (await run(*STOP, environment=environment))[0] == 3
    assert (await run(*STOP, environment=environment, typed="n\n"))[0] == 3
    assert not writes(sim)
    status, _, prompt = await run(*STOP, environment=environment, typed="y\n")
    assert (status, "hard-stop web (100)" in prompt, sim.guests[100].status) == (0, True, "stopped")


async def test_call_fails_when_the_change_does(environment, sim):
    sim.faults.append(Fault(method="POST", task_error="boom"))
    status, _, errors = await run(*STOP, "--yes", environment=environment)
    assert (status, "boom" in errors) == (1, True)


async def test_only_a_terminal_approves_for_the_operator(environment, sim):
    environment["PVE_STEWARD_APPROVAL"] = "operator"
    status, text, _ = await run(*STOP, "--yes", "--json", environment=environment)
    plan_id = json.loads(text)["plan_id"]
    assert status == 3
    assert plan_id in (await run("approve", environment=environment))[1]
    assert "needs_terminal" in (await run("approve", plan_id, environment=environment))[2]
    assert not writes(sim)
    assert (
        "POST /nodes/pve1/qemu/100/status/stop"
        in (await run("approve", plan_id, environment=environment, typed="y\n"))[1]
    )
    assert (await run("call", "apply_plan", "--plan-id", plan_id, environment=environment))[0] == 0
    assert sim.guests[100].status == "stopped"


async def test_the_demo_reads_no_credentials_and_keeps_its_state_apart(environment, sim, tmp_path):
    assert (await run(*STOP, "--yes", "--demo", environment=environment))[0] == 0
    assert not sim.requests
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["demo"]


async def test_simulate_prints_what_connects_to_it():
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "simulate", "--version", "8", stdout=asyncio.subprocess.PIPE
    )
    try:
        lines = [(await process.stdout.readline()).decode().strip() for _ in range(4)]
        environment = dict(line.removeprefix("export ").replace("'", "").split("=") for line in lines)
        _, text, _ = await run("call", "describe_cluster", "--json", environment=environment)
        assert json.loads(text)["version"].startswith("8.")
    finally:
        process.terminate()
        await process.wait()


async def test_the_tour_tells_the_backup_story():
    status, text, _ = await run("--demo", "tour")
    assert status == 0
    for line in ("status: declined", "status: unchanged", "delete 36 backups (48.2 GiB) from TrueNas_NVMe"):
        assert line in text
