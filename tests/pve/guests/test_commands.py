import json
import sys

import pytest

from pve_steward.simulator.state.guests import Process
from tests.harness import writes

AWKWARD = ["two words", "it's", '"quoted"', "a; touch pwned", "$(id) `id`", "*", "ü\nx"]
RULES = [{"guests": ["web"], "allow": [["df", "-h"], ["systemctl", "status", "*"], ["cat", "/var/log/*"], ["sleep"]]}]


@pytest.fixture
async def commander(connect, sim):
    sim.guests[100].programs |= {"df": Process("Grüße 50%\n"), "systemctl": Process("", "no such unit", 4)}
    return await connect(sim, target={"commands": RULES})


async def test_a_command_runs_in_a_vm_after_approval(commander, sim):
    plan = await commander.call("run_command", guest="web", command=["df", "-h"])
    assert (plan["confirm"], plan["risk"], writes(sim)) == ("run df -h in web (100)", "destructive", [])
    done = await commander.change("apply_plan", plan_id=plan["plan_id"], confirm=plan["confirm"])
    assert done["result"] == {"exit_code": 0, "stdout": "Grüße 50%\n"}


async def test_the_exit_code_and_the_end_of_the_output_come_back(commander, sim):
    answer = await commander.change("run_command", guest="web", command=["systemctl", "status", "x"])
    assert answer["result"] == {"exit_code": 4, "stderr": "no such unit"}
    sim.guests[100].programs["df"] = Process("x" * 100_000 + "end")
    output = (await commander.change("run_command", guest="web", command=["df", "-h"]))["result"]["stdout"]
    assert (output[:7], output[-3:], len(output) < 9000) == ("… (cut)", "end", True)


async def test_text_that_would_stall_the_agent_is_not_sent(commander, sim):
    read = {"method": "GET", "path": "/nodes/pve1/qemu/100/agent/file-read", "params": {"file": "/var/log/✓"}}
    for tool, arguments in (("run_command", {"guest": "web", "command": ["cat", "/var/log/✓"]}), ("write_api", read)):
        assert "outside ASCII" in (await commander.error(tool, **arguments))["message"]
    assert not [request for request in sim.requests if "/agent/" in request.path]


async def test_a_command_that_does_not_end_in_time_is_unknown(commander, sim):
    sim.guests[100].programs["sleep"] = Process(seconds=1000)
    assert (await commander.attempt("run_command", guest="web", command=["sleep"], timeout=1))["status"] == "unknown"


@pytest.mark.parametrize(
    "arguments",
    [
        {"guest": "web", "command": ["df"]},
        {"guest": "web", "command": ["df", "-h", "/"]},
        {"guest": "web", "command": ["systemctl", "status", "a", "b"]},
        {"guest": "web", "command": ["systemctl", "status", "--host=elsewhere"]},
        {"guest": "web", "command": ["cat", "/var/log/../../etc/shadow"]},
        {"guest": "db", "command": ["df", "-h"]},
        {"node": "pve1", "command": ["df", "-h"]},
    ],
)
async def test_what_no_pattern_allows_is_denied(connect, sim, arguments):
    assistant = await connect(sim, target={"commands": RULES, "ssh": {}})
    assert (await assistant.error("run_command", **arguments))["code"] == "command_denied"
    assert not writes(sim)


@pytest.mark.parametrize(
    ("method", "call", "params"),
    [
        ("POST", "agent/exec", {"command": ["rm", "-rf", "/"]}),
        ("GET", "agent/file-read", {"file": "/etc/shadow"}),
        ("POST", "agent/file-write", {"file": "/var/log/x", "content": "x"}),
    ],
)
async def test_the_same_policy_holds_through_the_api_tools(commander, sim, method, call, params):
    error = await commander.error("write_api", method=method, path=f"/nodes/pve1/qemu/100/{call}", params=params)
    assert error["code"] == "command_denied"
    assert not [request for request in sim.requests if call in request.path]


@pytest.fixture
async def over_ssh(connect, sim, sshd):
    async def over_ssh(**changes):
        for name in ("pct", "show"):
            (sshd.bin / name).write_text(
                f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\nsys.exit(3)"
            )
            (sshd.bin / name).chmod(0o755)
        (sshd.bin / "sudo").write_text('#!/bin/sh\nshift\nexec "$@"\n')
        (sshd.bin / "sudo").chmod(0o755)
        rules = [{"guests": ["dns"], "nodes": ["pve1"], "allow": [["show", *["*"] * len(AWKWARD)]]}]
        ssh = sshd.settings | {"hosts": {"pve1": sshd.host}} | changes
        return await connect(sim, target={"commands": rules, "ssh": ssh})

    return over_ssh


@pytest.mark.external
@pytest.mark.parametrize(
    ("where", "before"), [({"node": "pve1"}, []), ({"guest": "dns"}, ["exec", "200", "--", "show"])]
)
async def test_arguments_stay_text_on_their_way_through_a_real_ssh_server(over_ssh, where, before):
    result = (await (await over_ssh()).change("run_command", command=["show", *AWKWARD], **where))["result"]
    assert (result["exit_code"], json.loads(result["stdout"])) == (3, [*before, *AWKWARD])


@pytest.mark.external
async def test_an_unknown_host_key_is_refused(over_ssh, sshd):
    (sshd.folder / "no_hosts").write_text("")
    assistant = await over_ssh(known_hosts=str(sshd.folder / "no_hosts"))
    answer = await assistant.attempt("run_command", node="pve1", command=["show", *AWKWARD])
    assert (answer["status"], answer["error"]["code"]) == ("failed", "ssh_untrusted")
    assert "Accepted publickey" not in sshd.log.read_text()


async def test_a_slow_commands_only_final_answer_is_kept(connect, sim):
    sim.guests[100].programs["sync"] = Process("at last", seconds=0.3)
    assistant = await connect(sim, target={"commands": [{"guests": ["web"], "allow": [["sync"]]}]})
    answer = await assistant.change("run_command", guest="web", command=["sync"])
    assert sum(request.path.endswith("/exec-status") for request in sim.requests) > 1
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["result"]["stdout"] == "at last"


async def test_a_file_is_written_into_a_vm_as_utf_8(connect, sim):
    assistant = await connect(sim, target={"commands": [{"guests": ["web"], "allow": [["tee", "*"]]}]})
    params = {"file": "/etc/motd", "content": "Grüße, 5 €"}
    await assistant.change("write_api", method="POST", path="/nodes/pve1/qemu/100/agent/file-write", params=params)
    assert sim.guests[100].files["/etc/motd"] == "Grüße, 5 €".encode()


@pytest.mark.parametrize(
    ("call", "params"),
    [("exec", {"command": ["sh"], "input-data": "reboot"}), ("file-write", {"file": "/etc/cron.d/x", "content": "x"})],
)
async def test_the_approver_is_told_of_input_that_they_cannot_read(connect, sim, call, params):
    assistant = await connect(sim, target={"commands": [{"guests": ["web"], "allow": [["sh"], ["tee", "*"]]}]})
    plan = await assistant.call("write_api", method="POST", path=f"/nodes/pve1/qemu/100/agent/{call}", params=params)
    assert "can be a whole script" in plan["warnings"][0]
