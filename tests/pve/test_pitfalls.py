"""Ways in which other Proxmox clients have failed, where no test of a single tool shows them."""

import asyncio
import json
import os

import pytest

from pve_steward.gate.callers import Session, local_caller
from pve_steward.simulator import Fault, Simulator, presets
from pve_steward.simulator.state.guests import Process
from tests.harness import COMMAND, writes


async def test_a_node_with_a_capital_is_found_as_typed(connect):
    sim = Simulator()
    sim.add_token(presets.TOKEN_ID, presets.TOKEN_SECRET)
    sim.add_guest(100, "web", node="Pve1")
    assistant = await connect(sim)
    assert (await assistant.read("get_node", node="pve1"))["status"][0]["node"] == "Pve1"
    assert await assistant.rows("read_api", path="/nodes/pve1/qemu")
    await assistant.change("power_guests", guests=["node:pve1"], action="stop")
    assert writes(sim) == ["POST /nodes/Pve1/qemu/100/status/stop"]


async def test_a_fraction_of_a_size_is_kept_and_echoed(assistant, sim):
    answer = await assistant.change("configure_disk", guest="build", disk="new", size="1.5G")
    assert "1.5 GiB" in answer["summary"]
    assert sim.guests[102].config["scsi1"].endswith("size=1536M")


async def test_a_deletion_that_ends_ok_and_removes_nothing_has_failed(assistant, sim):
    upid = sim.add_task("imgdel", "150@local-lvm", user=presets.TOKEN_ID).upid
    sim.faults.append(Fault(method="DELETE", body=json.dumps({"data": upid}).encode()))
    sim.advance(1)
    answer = await assistant.attempt("prune_backups", storage="TrueNas_NVMe", max_age_days=30, guests=["web"])
    assert (answer["status"], answer["error"]["code"]) == ("failed", "not_as_planned")


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("guest", [100, 200])
async def test_a_migration_sends_only_what_that_version_knows(connect, version, guest):
    """The fixture holds each request against that version's own schema."""
    sim = presets.build("demo", version=version)
    await (await connect(sim)).change("migrate_guests", guests=[guest], node="pve2", storage="tank")
    assert sim.guests[guest].node == "pve2"


async def test_a_container_on_dhcp_is_asked_for_its_address(assistant, sim):
    ask = {"guest": "dns", "include": ["addresses"]}
    assert (await assistant.call("get_guest", **ask))["addresses"] == {"eth0": ["10.20.0.200"]}
    sim.guests[200].status = "stopped"
    answer = await assistant.call("get_guest", **ask)
    assert (answer["addresses"], "no address" in answer["warnings"][0]) == ({}, True)


async def test_a_slow_commands_only_final_answer_is_kept(connect, sim):
    sim.guests[100].programs["sync"] = Process("at last", seconds=0.3)
    assistant = await connect(sim, target={"commands": [{"guests": ["web"], "allow": [["sync"]]}]})
    answer = await assistant.change("run_command", guest="web", command=["sync"])
    assert sum(request.path.endswith("/exec-status") for request in sim.requests) > 1
    assert (await assistant.call("get_job", job_id=answer["job_id"]))["result"]["stdout"] == "at last"


async def test_a_vm_gets_notes_and_a_serial_console(assistant, sim):
    await assistant.change("configure_guest", guest="build", notes="Grüße\nfrom CI", options={"serial0": "socket"})
    assert (sim.guests[102].config["description"], sim.guests[102].config["serial0"]) == ("Grüße\nfrom CI", "socket")


async def test_a_timer_applies_the_configured_retention_and_nothing_else(connect, sim):
    assistant = await connect(sim, target={"retention": {"TrueNas_NVMe": {"max_age_days": 30}}}, approval="operator")
    timer, prune = Session(local_caller(), "timer", command_line=True, assume_yes=True), {"storage": "TrueNas_NVMe"}
    other = await assistant.toolbox.call("prune_backups", prune | {"max_age_days": 1}, timer)
    assert (other["status"], writes(sim)) == ("needs_confirmation", [])
    assert (await assistant.toolbox.call("prune_backups", prune, timer))["result"]["deleted"] == 36


async def test_standard_output_holds_only_the_protocol_even_when_the_settings_are_wrong():
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "list_guests"}},
    ]
    pipe = asyncio.subprocess.PIPE
    env = os.environ | {"PROXMOX_URL": "not an address"}
    process = await asyncio.create_subprocess_exec(*COMMAND, env=env, stdin=pipe, stdout=pipe, stderr=pipe)
    process.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages).encode())
    greeting, answer = [json.loads(await process.stdout.readline())["result"] for _ in range(2)]
    rest, log = await process.communicate(b"")
    assert (answer["isError"], rest, bool(log)) == (True, b"", True)
    assert "logging" not in greeting["capabilities"]
