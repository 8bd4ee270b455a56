"""A step whose endpoint starts a task is done only if that task was seen to end."""

import json

import pytest

from pve_steward.simulator import Fault

SNAPSHOT = "/nodes/pve1/qemu/100/snapshot"


def answer_with(sim, path, data):
    sim.faults.append(Fault(method="POST", path=path, body=json.dumps({"data": data}).encode()))


@pytest.mark.parametrize(
    "answer", ["UPID:pve1:another:form", "task-4711", "OK", "", 0, {"upid": "UPID:pve1:0000"}, ["UPID:pve1:0000"]]
)
async def test_an_answer_that_is_no_task_id_leaves_the_step_unknown(assistant, sim, answer):
    answer_with(sim, SNAPSHOT, answer)
    outcome = await assistant.attempt("write_api", method="POST", path=SNAPSHOT, params={"snapname": "before"})
    assert outcome["status"] == "unknown"
    assert "not understood" in assistant.text


async def test_null_means_that_it_has_finished_already(assistant, sim):
    answer_with(sim, SNAPSHOT, None)
    outcome = await assistant.attempt("write_api", method="POST", path=SNAPSHOT, params={"snapname": "before"})
    assert outcome["status"] == "done"


async def test_text_from_an_endpoint_that_starts_no_task_is_its_answer(connect, real_schema):
    sim = real_schema(9)
    assistant = await connect(sim)
    answer_with(sim, "/nodes/pve2/wakeonlan", "BC:24:11:00:00:02")
    outcome = await assistant.change("write_api", method="POST", path="/nodes/pve2/wakeonlan")
    assert outcome["result"] == {"answers": ["BC:24:11:00:00:02"]}


async def test_a_backup_that_answers_ok_has_started_no_task(assistant, sim):
    answer_with(sim, "/nodes/pve1/vzdump", "OK")
    params = {"vmid": 100, "remove": 0}
    outcome = await assistant.attempt("write_api", method="POST", path="/nodes/pve1/vzdump", params=params)
    assert outcome["status"] == "failed"
    assert "Nothing was backed up" in assistant.text
