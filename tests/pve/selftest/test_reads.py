"""`pve-steward selftest` without --changes."""

import itertools

import pytest

from pve_steward.server.assembly import TOOL_PACKAGES
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.toolkit.registry import load_tools
from tests.harness import writes

READ_TOOLS = {name for name, tool in load_tools(*TOOL_PACKAGES).items() if not tool.is_change}
AUDITOR = {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}


def test_every_read_tool_is_called_and_checked_and_nothing_is_written(selftest):
    sim = presets.build("demo")
    run = selftest(sim, tools=None)
    assert set(run.passed) == {"connect", *READ_TOOLS}, run.output
    assert set(run.called) == READ_TOOLS
    assert run.status == 0 and run.output.endswith(f"{len(READ_TOOLS) + 1} passed, 0 failed, 0 skipped.\n")
    assert not writes(sim)


def test_it_passes_with_an_auditors_token_on_version_8_with_a_dead_node(selftest):
    sim = presets.build("healthy", version=8)
    sim.nodes["pve3"].online = False
    run = selftest(sim, target=AUDITOR, access="read")
    assert not run.failed and list(run.skipped) == ["run_script"], run.output


def set_cell(table, column, value):
    for row in table["rows"]:
        row[table["columns"].index(column)] = value


LIES = {
    "describe_cluster": lambda answer: answer["guests"].update(vm=1),
    "check_health": lambda answer: answer.update(verdict="ok"),
    "get_node": lambda answer: set_cell(answer["status"], "mem_gib", 64),
    "get_metrics": lambda answer: set_cell(answer["metrics"], "avg", 0),
    "list_guests": lambda answer: set_cell(answer, "status", "running"),
    "get_guest": lambda answer: answer["config"].pop("net0"),
    "list_snapshots": lambda answer: answer["rows"].pop(),
    "list_storage": lambda answer: set_cell(answer, "size_gib", 0),
    "list_volumes": lambda answer: answer["rows"].pop(),
    "list_backups": lambda answer: answer["rows"].pop(),
    "analyze_backups": lambda answer: set_cell(answer["storages"], "backups", 1),
    "list_jobs": lambda answer: set_cell(answer, "status", "running"),
    "get_job": lambda answer: answer["rows"].pop(),
    "read_logs": lambda answer: answer["rows"].clear(),
    "read_api": lambda answer: set_cell(answer, "value", "1.0"),
    "search_api": lambda answer: answer.pop("parameters"),
}


def test_each_check_fails_when_its_tool_lies(selftest):
    async def lie(tool, arguments, call):
        if tool == "run_script":
            return {"result": 100}
        answer = await call()
        LIES[tool](answer)
        return answer

    run = selftest(presets.build("demo"), around=lie, tools=None)
    assert {name for name, text in run.failed.items() if "the tool says" in text} == READ_TOOLS, run.output
    assert run.status == 1


def test_a_cluster_that_never_stands_still_fails_nothing(selftest, sim):
    numbers, deleted = itertools.count(500), []

    def stir():
        number = next(numbers)
        sim.add_guest(number, storage="tank", status="stopped")
        sim.add_backup(100, "TrueNas_NVMe", age_days=number)
        sim.add_snapshot(100, f"snap{number}")
        sim.guests[100].config["cores"] = number
        sim.add_task("qmstart", 100)

    async def busy(tool, arguments, call):
        stir()
        if tool == "get_guest" and not deleted:
            deleted.append(sim.guests.pop(int(arguments["guest"])))
        answer = await call()
        stir()
        return answer

    run = selftest(sim, around=busy)
    assert not run.failed and run.status == 0, run.output


def test_only_a_few_of_many_guests_are_asked(selftest):
    sim = presets.sized(3, 100, 20)
    assert not selftest(sim).failed
    asked = {request.path for request in sim.requests if request.path.endswith(("/snapshot", "/status/current"))}
    assert 0 < len(asked) <= 12


def test_it_keeps_to_allow(selftest, sim):
    run = selftest(sim, target={"allow": {"guests": ["db", "wiki"], "nodes": ["pve2"], "storages": ["ceph-vm"]}})
    assert not run.failed and "2 guests" in run.passed["list_guests"], run.output
    assert "web" not in run.output and "pve1" not in run.output and "TrueNas" not in run.output
    assert not [request.path for request in sim.requests if "/100/s" in request.path]


@pytest.mark.parametrize(
    "fault",
    [
        Fault(path="*/snapshot", status=500, message="out of memory"),
        Fault(path="*/snapshot", status=403, message="Permission check failed (/vms/100, VM.Audit)"),
        Fault(path="*/snapshot", body=b'{"data": [7]}'),
    ],
    ids=["an error", "a refusal of what the token holds", "an odd answer"],
)
def test_a_failure_is_no_skip_and_ends_no_other_check(selftest, sim, fault):
    sim.faults.append(fault)
    run = selftest(sim)
    assert list(run.failed) == ["list_snapshots"] and "search_api" in run.passed and run.status == 1


def test_a_token_with_few_rights_skips_with_reasons(selftest, sim):
    sim.add_token("few@pve!t", "5e7a1c2d-0000-4000-8000-00000000a009", {"/vms/100": "PVEAuditor"})
    run = selftest(sim, target={"token_id": "few@pve!t", "token_secret": "5e7a1c2d-0000-4000-8000-00000000a009"})
    assert not run.failed and "get_guest" in run.passed, run.output
    assert "Sys.Audit" in run.skipped["get_node"] and "no storage" in run.skipped["list_backups"]


def test_a_refused_login_is_one_failure(selftest, sim):
    run = selftest(sim, "--changes", "--yes", target={"token_secret": "5e7a1c2d-0000-4000-8000-00000000dead"})
    assert list(run.failed) == ["connect"] and "auth_failed" in run.output and run.status == 1


def test_several_clusters_are_all_read_but_changes_need_one_named(selftest, sim):
    other = presets.build("healthy", seed=2)
    run = selftest({"lab": sim, "far": other})
    assert "[lab]" in run.output and "[far]" in run.output and not run.failed
    assert "--target" in selftest({"lab": sim, "far": other}, "--changes", "--yes").output
    assert not writes(sim) and not writes(other)
    assert (
        selftest(
            {"lab": sim, "far": other},
            "--changes",
            "--yes",
            "--target",
            "far",
            tools=["api", "delete_guests", "-run_script"],
        ).status
        == 0
    )
    assert writes(other) and not writes(sim)
