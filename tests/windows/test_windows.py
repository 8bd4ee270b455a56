"""The product in a Windows Python."""

import asyncio
import json
import tomllib

import pytest

from pve_steward.simulator import presets
from tests.clock import until
from tests.harness import writes
from tests.processes import STOP_TEN, add_ten_slow_guests, each_was_stopped_once
from tests.sshd import free_port

pytestmark = [pytest.mark.external, pytest.mark.timeout(600)]

STOP = ["call", "power_guests", "--guests", "web", "--action", "stop"]
INPUT_FROM_NUL = "os.dup2(os.open('NUL', os.O_RDONLY), 0); sys.stdin = open(0); assert sys.stdin.isatty()"
WITHOUT_A_NAME = "[os.environ.pop(name, None) for name in ('USERNAME', 'USER', 'LOGNAME', 'LNAME')]"


async def test_the_tour_runs_into_a_pipe(windows):
    tour = await windows.run("tour")
    assert tour.status == 0 and "status: declined" in tour.text and "status: done" in tour.text


async def test_a_script_runs_and_an_endless_one_is_stopped(windows):
    script = await windows.run("--demo", "call", "run_script", "--code", '(await list_guests())["total"]')
    assert script.text.split() == ["result:", "30"]
    assert "script_limit" in (await windows.run("--demo", "call", "run_script", "--code", "while 1: pass")).errors


async def test_a_change_is_printed_into_a_pipe_with_its_arrow(windows, environment, sim):
    words = ["call", "configure_guest", "--guest", "web", "--cores", "7", "--yes"]
    change = await windows.run(*words, environment=environment)
    assert (change.status, "→ 7" in change.text, bool(writes(sim))) == (0, True, True), change


async def test_a_pattern_selects_guests_and_not_files(windows, environment):
    (windows.profile / "website.txt").touch()
    listed = await windows.run("call", "list_guests", "--guests", "web*", "--json", environment=environment)
    assert [row["name"] for row in json.loads(listed.text)["rows"]] == ["web"]


async def test_a_time_before_1970_is_a_wrong_argument(windows):
    refused = await windows.run("--demo", "call", "get_metrics", "--when", "1960-01-01..3am")
    assert "not a time that can be read" in refused.errors


async def test_nul_is_no_person_and_a_plan_is_found_without_username(windows, environment, sim):
    planned = await windows.run(*STOP, "--json", environment=environment, before=INPUT_FROM_NUL)
    plan = json.loads(planned.text)
    assert plan["status"] == "needs_confirmation"
    refused = await windows.run("approve", plan["plan_id"], environment=environment, before=INPUT_FROM_NUL)
    assert "needs_terminal" in refused.errors and not writes(sim)
    apply = ["call", "apply_plan", "--plan-id", plan["plan_id"], "--yes"]
    assert (await windows.run(*apply, environment=environment, before=WITHOUT_A_NAME)).status == 0
    assert sim.guests[100].status == "stopped"


async def test_a_console_is_a_terminal(windows):
    ask = "from pve_steward.cli.streams import is_terminal; print(is_terminal(open('CONIN$')))"
    run = f"import subprocess as s; s.run([sys.executable, '-c', {ask!r}], stdout=1, creationflags=s.CREATE_NO_WINDOW)"
    assert (await windows.run(before=f"{run}; sys.exit()")).text.strip() == "True"


async def test_ssh_needs_no_username(windows, environment, tmp_path):
    (tmp_path / "ssh.toml").write_text(f"[targets.lab]\nssh = {{ tunnel = true, port = {free_port()} }}")
    environment["PVE_STEWARD_CONFIG"] = windows.path(tmp_path / "ssh.toml")
    (windows.profile / ".ssh").mkdir()
    (windows.profile / ".ssh" / "known_hosts").touch()
    refused = await windows.run("call", "list_guests", environment=environment, before=WITHOUT_A_NAME)
    assert "Cannot open SSH" in refused.errors and "username" not in refused.errors, refused


async def test_the_claude_code_snippet_passes_through_cmd(windows):
    config = windows.path(windows.profile / "Jo's R&D (old)" / "config.toml")
    printed = await windows.run(
        "init", "--print", "snippet", "--host", "claude-code", environment={"PVE_STEWARD_CONFIG": config}
    )
    (windows.profile / "claude.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (windows.profile / "typed.cmd").write_text(f'@"{windows.python}" {printed.text.replace("claude", "claude.py", 1)}')
    received = json.loads((await windows.run(before="sys.exit(os.system('typed.cmd'))")).text)
    options = ["--env", f"PVE_STEWARD_CONFIG={config}", "--scope", "user"]
    assert received[:8] == ["mcp", "add", *options, "pve-steward", "--"] and received[8].lower().endswith(".exe")


@pytest.mark.parametrize("place", ["", "Packages/Claude_0123/LocalCache/Local"])
async def test_a_store_in_app_data_is_found_and_init_moves_it_out(windows, environment, place):
    old = windows.app_data / place / "pve-steward" / "pve-steward"
    await windows.run(*STOP, "--yes", environment=environment | {"PVE_STEWARD_STATE_DIR": str(old)})
    assert "hard-stop web" in (await windows.run("audit")).text
    address = ["--url", environment["PROXMOX_URL"], "--fingerprint", environment["PROXMOX_FINGERPRINT"]]
    config = windows.profile / "config.toml"
    given = {"PROXMOX_TOKEN_SECRET": presets.TOKEN_SECRET, "PVE_STEWARD_CONFIG": windows.path(config)}
    assert "Moved the store" in (await windows.run("init", *address, environment=given)).text
    assert tomllib.loads(config.read_text())["state_dir"] == windows.path(windows.profile / ".pve-steward")
    assert "hard-stop web" in (await windows.run("audit")).text and not old.exists()


async def test_the_selftest_makes_its_changes_and_saves_a_recording(windows):
    test = await windows.run("--demo", "selftest", "--changes", "--yes", "--record", "exchanges.jsonl")
    assert (test.status, (windows.profile / "exchanges.jsonl").stat().st_size > 0) == (0, True), test.text


async def ask(server, method, **params):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    server.stdin.flush()
    return json.loads(await asyncio.to_thread(server.stdout.readline))["result"]


async def call(server, tool, **arguments):
    return json.loads((await ask(server, "tools/call", name=tool, arguments=arguments))["content"][0]["text"])


@pytest.mark.parametrize("ending", ["closed input", "terminated"])
async def test_a_job_is_done_though_its_server_has_ended(windows, environment, sim, ending):
    add_ten_slow_guests(sim)
    with windows.start(environment=environment | {"PVE_STEWARD_APPROVAL": "phrase"}) as server:
        host = {"name": "host", "version": "1"}
        await ask(server, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=host)
        plan = await call(server, "power_guests", **STOP_TEN)
        job = await call(server, "apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"], wait_seconds=0)
        await until(lambda: len(writes(sim)) == 4)
        if ending == "terminated":
            server.kill()
        else:
            server.stdin.close()
        # This returns once the server is gone, and only if the worker holds none of its pipes.
        await asyncio.to_thread(server.stdout.read)
    assert (job["status"], len(writes(sim))) == ("running", 4)
    sim.advance(2000)
    await until(lambda: each_was_stopped_once(sim))
    # SQLite's locks do not reach from Wine to Linux, so only Windows programs may open the store.
    ended = await windows.run(
        "call", "get_job", "--job-id", job["job_id"], "--wait-seconds", "30", "--json", environment=environment
    )
    assert json.loads(ended.text)["status"] == "done"
