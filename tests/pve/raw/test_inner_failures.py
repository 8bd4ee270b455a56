"""Failures that come with status 200, or with a task that ends OK."""

import json

import pytest

from pve_steward.simulator import Fault

WEB = "/nodes/pve1/qemu/100"
DISABLED = {"result": {"error": {"class": "CommandNotFound", "desc": "Command guest-x has been disabled"}}}


def answer_with(sim, path, data):
    sim.faults.append(Fault(path=path, body=json.dumps({"data": data}).encode()))


async def test_an_agents_refusal_is_no_answer_and_no_success(assistant, sim):
    answer_with(sim, f"{WEB}/agent/*", DISABLED)
    assert "has been disabled" in (await assistant.call("get_guest", guest="web", include=["addresses"]))["warnings"][0]
    assert "has been disabled" in (await assistant.error("read_api", path=f"{WEB}/agent/get-fsinfo"))["message"]
    refused = await assistant.attempt("write_api", method="POST", path=f"{WEB}/agent/shutdown")
    assert refused["status"] == "failed" and "has been disabled" in assistant.text


@pytest.mark.parametrize(("call", "stopped"), [("startall", True), ("stopall", False)])
async def test_a_bulk_action_that_failed_for_a_guest_is_not_done(assistant, sim, call, stopped):
    guest = sim.add_guest(500, "stubborn", node="pve1", status="stopped" if stopped else "running", onboot=1)
    guest.config["lock"] = "backup"
    answer = await assistant.attempt("write_api", method="POST", path=f"/nodes/pve1/{call}", params={"vms": "500"})
    assert guest.running != stopped
    assert answer["status"] == "failed" and "guest 500" in assistant.text


async def test_a_raw_creation_whose_start_fails_is_not_done(assistant, sim):
    params = {"vmid": 500, "start": 1, "net0": "virtio,bridge=vmbr9"}
    answer = await assistant.attempt("write_api", method="POST", path="/nodes/pve1/qemu", params=params)
    assert not sim.guests[500].running
    assert answer["status"] == "failed" and "500 is there, and its start has failed" in assistant.text
