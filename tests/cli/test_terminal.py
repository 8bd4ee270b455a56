"""A person at a terminal: the keys that they press, and the slips that they make."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager

import psutil
import pytest

from tests.cli.test_processes import STOP, run
from tests.clock import until
from tests.harness import COMMAND, writes

pytestmark = pytest.mark.posix


@pytest.fixture
async def environment(https, sim):
    return (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full"}


@asynccontextmanager
async def at_terminal(*arguments, environment):
    keyboard, terminal = os.openpty()
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *COMMAND,
        *arguments,
        env=os.environ | environment,
        stdin=terminal,
        stdout=pipe,
        stderr=pipe,
        # A shell that runs the tests in the background makes them, and their children, ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process, keyboard
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
        os.close(keyboard)
        os.close(terminal)


async def test_ctrl_c_at_the_question_declines(environment, sim):
    async with at_terminal(*STOP, environment=environment) as (process, _):
        await process.stderr.readuntil(b"Apply it?")
        # Python misses a signal that comes between its prompt and its read.
        await until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 3
    assert not writes(sim)
    assert "No plan is waiting" in (await run("approve", environment=environment))[1]


async def test_ctrl_d_at_the_question_declines(environment, sim):
    status, text, errors = await run(*STOP, environment=environment, typed="\x04")
    assert (status, "declined" in text, "Traceback" in errors, writes(sim)) == (3, True, False, [])


async def test_ctrl_c_in_a_job_follows_what_was_sent_and_sends_no_more(environment, sim, tmp_path):
    sim.task_seconds = 1000
    (tmp_path / "one.toml").write_text("[targets.lab]\nparallel = 1")
    environment["PVE_STEWARD_CONFIG"] = str(tmp_path / "one.toml")
    async with at_terminal(*STOP, "--guests", "dns", "--yes", environment=environment) as (process, _):
        await until(sim.tasks.running)
        process.send_signal(signal.SIGINT)
        await process.stderr.readuntil(b"No further step is sent.")
        sim.advance(10_000)
        assert await process.wait() == 130
    assert sorted(sim.guests[vmid].status for vmid in (100, 200)) == ["running", "stopped"]
    assert "running" not in (await run("call", "list_jobs", "--limit", "2", environment=environment))[1]


async def test_ctrl_c_ends_a_server_that_was_started_by_hand():
    async with at_terminal("--demo", environment={}) as (process, _):
        await process.stderr.readuntil(b"--help")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == -signal.SIGINT


async def test_a_change_that_waits_names_the_next_command(environment):
    assert "add --yes" in (await run(*STOP, environment=environment))[1]
    environment["PVE_STEWARD_APPROVAL"] = "operator"
    assert "call apply_plan --plan-id p" in (await run(*STOP, "--yes", environment=environment))[1]


async def test_approve_finds_a_demo_plan_as_its_hint_names_it():
    environment = {"PVE_STEWARD_APPROVAL": "operator"}
    plan_id = (await run("--demo", *STOP, environment=environment))[1].split("plan_id: ")[1].split()[0]
    assert (await run("approve", plan_id, typed="y\n"))[0] == 0
    assert (await run("--demo", "call", "apply_plan", "--plan-id", plan_id, environment=environment))[0] == 0


async def test_the_store_is_read_without_the_servers_secret(steward, config_file):
    config_file.write_text('[targets.lab]\nurl = "pve1.invalid"\ntoken_id = "a@pve!b"\ntoken_secret_env = "UNSET"')
    assert [(await steward(command)).exit_code for command in ("approve", "audit")] == [0, 0]
    refused = await steward("call", "list_guests", "--target", "lab")
    assert "targets.lab.token_secret_env" in refused.output


async def test_doctor_warns_of_a_secret_file_that_all_may_read(steward, node, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text(node.environment["PROXMOX_TOKEN_SECRET"])
    given = node.environment | {"PROXMOX_TOKEN_SECRET": None, "PROXMOX_TOKEN_SECRET_FILE": str(secret)}
    for mode, warns in ((0o644, True), (0o600, False)):
        secret.chmod(mode)
        assert (f"chmod 600 {secret}" in (await steward("doctor", **given)).output) == warns


async def test_a_server_setting_at_the_end_of_the_file_is_sent_to_the_top(steward, config_file):
    config_file.write_text('[targets.lab]\nurl = "pve1.invalid"\napproval = "operator"')
    assert "move `approval` above the first [section]" in (await steward("doctor")).output


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("docter", 2, "Did you mean doctor?"),
        ("list_guests", 2, "pve-steward call TOOL"),
        ("call list_guests --target demo", 0, "web"),
        ("check --target other", 3, "No target 'other'"),
        ("check --include guests,security", 2, "old_snapshot"),
        ("call analyze_backups --max-age-days 30d", 1, "without a unit"),
    ],
)
async def test_a_slip_is_forgiven_or_explained(steward, words, status, said):
    result = await steward("--demo", *words.split())
    assert (result.exit_code, said in result.output) == (status, True), result.output


async def test_broken_json_is_not_echoed_since_it_may_hold_a_password(steward):
    words = ["call", "write_api", "--method", "PUT", "--path", "/x", "--params", '{"password": "hunter2",']
    output = (await steward("--demo", *words)).output
    assert "not valid JSON" in output and "hunter2" not in output
