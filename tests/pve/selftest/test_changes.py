"""`pve-steward selftest --changes`."""

import asyncio
import copy
import re
import shlex
import signal

import pytest
from click.testing import CliRunner, _NamedTextIOWrapper

from pve_steward.cli.main import main
from pve_steward.pve.selftest.changes import NOT_TRIED
from pve_steward.server import assembly
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.simulator import Simulator
from pve_steward.simulator.state.access import Acl
from pve_steward.simulator.state.backup_jobs import BackupJob
from pve_steward.simulator.state.extras import Firewall
from pve_steward.toolkit.registry import load_tools
from tests.harness import writes

CHANGE_TOOLS = {name for name, tool in load_tools(*assembly.TOOL_PACKAGES).items() if tool.is_change}
CHANGES = ("--changes", "--yes")
BACKUP_TOOLS = ("create_backup", "restore_backup", "prune_backups", "delete_volumes")
IN_RANGE = {"allow": {"guests": ["5000-5020"]}}


def contents(sim):
    volumes = {
        (storage.name, node, name)
        for storage in sim.storages.values()
        for node, held in storage.volumes.items()
        for name in held
    }
    guests = {vmid: (guest.node, guest.status, guest.config) for vmid, guest in sim.guests.items()}
    firewalls = {name: firewall for name, firewall in sim.firewalls.items() if firewall != Firewall()}
    return copy.deepcopy((guests, volumes, firewalls, sim.backup_jobs, sim.access.acls))


def only(*tools):
    """The steps of all other tools are skipped, which keeps a test quick."""
    return ["write_api", "delete_guests", *tools]


def bare(storage_type="lvm"):
    """One node with one storage."""
    sim = Simulator()
    sim.add_node()
    sim.storages.clear()
    sim.add_storage("disks", storage_type, "images")
    sim.add_token(presets.TOKEN_ID, presets.TOKEN_SECRET)
    return sim


def test_every_change_tool_is_tried_or_has_its_reason_and_all_is_as_before(selftest):
    sim = presets.build("healthy", task_seconds=0.1, stats_lag=10)
    before = contents(sim)
    run = selftest(sim, *CHANGES)
    assert run.status == 0 and not run.failed, run.output
    assert set(run.passed) & CHANGE_TOOLS == set(run.called) & CHANGE_TOOLS == CHANGE_TOOLS - set(NOT_TRIED)
    assert contents(sim) == before
    assert not [r for r in sim.requests if r.method != "GET" and {"net0", "start"} & set(r.params)]
    entries = run.toolbox.audit.latest(1000)
    assert {entry["client"] for entry in entries if entry["event"] == "started"} == {"selftest"}
    assert all(any(write.partition(" ")[2] in str(entry) for entry in entries) for write in writes(sim))


def test_without_a_terminal_it_refuses(selftest, sim):
    run = selftest(sim, "--changes", input="y\n")
    assert run.status == 3 and "--yes" in run.output and not sim.requests


@pytest.mark.parametrize(("answer", "status"), [("n\n", 3), ("y\n", 0)])
def test_at_a_terminal_it_says_what_it_will_make_and_asks(selftest, monkeypatch, answer, status):
    monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda self: self.name == "<stdin>")
    sim = bare()
    run = selftest(sim, "--changes", input=answer, tools=only())
    assert re.search(r"named selftest-\w+-\*, on pve1 and storage disks.*Go ahead\?", run.output, re.DOTALL)
    assert run.status == status and bool(writes(sim)) == (status == 0)


def test_one_storage_is_enough_and_the_rest_is_skipped_with_reasons(selftest):
    sim = bare()
    no_kvm = "KVM virtualisation configured, but not available. Either disable in VM configuration or enable in BIOS."
    sim.faults.append(Fault(path="*/status/start", task_error=no_kvm))
    run = selftest(sim, *CHANGES)
    assert run.status == 0 and {"write_api", "clone_guest", "delete_guests"} <= set(run.passed), run.output
    assert "takes no snapshots" in run.skipped["create_snapshot"]
    assert "no backup storage" in run.skipped["create_backup"]
    assert "no ISO" in run.skipped["create_guest"]
    assert "no KVM" in run.skipped["power_guests"]
    assert "no other node" in run.skipped["migrate_guests"]
    assert not sim.guests


def test_a_missing_privilege_is_a_skip(selftest):
    sim = bare("dir")
    sim.storages["disks"].content.append("import")
    sim.add_volume("disks:import/cloud.qcow2")
    sim.access.roles["NoClone"] = {each for each in sim.access.roles["Administrator"] if each != "VM.Clone"}
    sim.access.acls.append(Acl("/vms", presets.TOKEN_ID, "NoClone"))
    run = selftest(sim, *CHANGES, tools=only("clone_guest", "create_snapshot"))
    assert "VM.Clone" in run.skipped["clone_guest"] and "create_snapshot" in run.passed, run.output
    assert run.status == 0 and not sim.guests and list(sim.storages["disks"].on("pve1")) == ["import/cloud.qcow2"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"access": "read"}, "access is read"),
        ({"access": "operate"}, "could not be deleted"),
        ({"approval": "operator"}, "operator"),
        ({"tools": ["write_api"]}, "delete_guests"),
        ({"target": {"access": "operate"}}, "could not be deleted"),
        ({"target": {"allow": {"actions": ["create", "configure"]}}}, "leaves out delete"),
        ({"target": {"allow": {"guests": ["tag:lab"]}}}, "`allow` leaves out"),
        ({"target": {"protect": {"guests": ["*-restored"]}}}, "`protect` covers"),
        ({"target": {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}}, "AllocateSpace"),
    ],
)
def test_it_makes_nothing_that_it_could_not_remove(selftest, sim, settings, reason):
    run = selftest(sim, *CHANGES, **settings)
    assert reason in run.skipped["changes"] and not writes(sim)


def test_it_works_where_allow_goes_by_the_name(selftest):
    sim = presets.build("healthy", stats_lag=10)
    before = contents(sim)
    run = selftest(
        sim, *CHANGES, "--node", "pve2", "--storage", "local-lvm", target={"allow": {"guests": ["selftest-*"]}}
    )
    assert not run.failed and not set(run.skipped) & CHANGE_TOOLS, run.output
    assert "on pve2 and storage local-lvm" in run.output and contents(sim) == before


def test_it_takes_no_id_that_anything_still_bears(selftest, sim):
    sim.add_backup(5000, "TrueNas_NVMe", age_days=300)
    sim.add_backup(5001, "local", age_days=300)
    sim.add_volume("tank:vm-5002-disk-0", vmid=5002)
    sim.firewalls["5003"] = Firewall({"enable": 1})
    sim.access.acls.append(Acl("/vms/5004", "root@pam", "PVEAuditor"))
    sim.backup_jobs["old"] = BackupJob("old", {"vmid": "100,5005", "storage": "local", "schedule": "03:00"})
    sim.add_guest(5006)
    sim.storages["TrueNas_NVMe"].options["prune-backups"] = "keep-last=1"
    before = contents(sim)
    run = selftest(sim, *CHANGES, target=IN_RANGE, tools=only(*BACKUP_TOOLS))
    assert "5007, 5008, 5009, 5010" in run.passed["changes"] and "prune_backups" in run.passed, run.output
    assert not run.failed and contents(sim) == before


@pytest.mark.parametrize("tool", ["configure_disk", "create_snapshot", "power_guests"])
def test_a_tool_that_says_done_and_does_nothing_fails(selftest, tool):
    async def idle(name, arguments, call):
        return {"status": "done"} if name == tool else await call()

    run = selftest(bare("dir"), *CHANGES, around=idle, tools=only(tool))
    assert list(run.failed) == [tool] and "said done" in run.failed[tool] and run.status == 1


@pytest.mark.parametrize(
    ("fault", "tool"),
    [
        (
            Fault(method="POST", path="*/status/start", task_error="start failed: QEMU exited with code 1"),
            "power_guests",
        ),
        (Fault(method="DELETE", path="*/content/*", status=500, message="busy", times=2), "prune_backups"),
        (Fault(method="DELETE", path="*/qemu/*[0-9]", task_error="got timeout", times=2), "delete_guests"),
    ],
)
def test_after_a_failure_all_is_removed(selftest, sim, fault, tool):
    before = contents(sim)
    sim.faults.append(fault)
    run = selftest(sim, *CHANGES, tools=only(tool, *(BACKUP_TOOLS if tool in BACKUP_TOOLS else ())))
    assert tool in run.failed and run.status == 1 and "clean-up" in run.passed, run.output
    assert contents(sim) == before


@pytest.mark.parametrize(
    ("number", "tool"),
    [(signal.SIGINT, "write_api"), (signal.SIGINT, "restore_backup"), (signal.SIGTERM, "migrate_guests")],
)
def test_after_a_signal_in_the_middle_of_a_task_all_is_removed(selftest, number, tool):
    sim = presets.build("healthy", task_seconds=0.2)
    before = contents(sim)

    async def interrupt(name, arguments, call):
        if name == tool:
            asyncio.get_running_loop().call_later(0.1, signal.raise_signal, number)
        return await call()

    run = selftest(sim, *CHANGES, around=interrupt, tools=only(tool, "power_guests", "create_backup", "delete_volumes"))
    assert run.status == 128 + number and tool not in run.passed and "clean-up" in run.passed, run.output
    sim.advance(600)
    assert contents(sim) == before


def test_what_lacks_the_mark_is_never_deleted(selftest, sim):
    async def intrude(name, arguments, call):
        if name == "clone_guest":
            sim.add_guest(arguments["vmid"], "somebody-elses", status="stopped", storage="ceph-vm")
        if name == "restore_backup":
            sim.add_backup(5000, "TrueNas_NVMe", age_days=300, notes="somebody else's")
        return await call()

    run = selftest(sim, *CHANGES, around=intrude, target=IN_RANGE, tools=only("clone_guest", *BACKUP_TOOLS))
    assert [guest.config["name"] for vmid, guest in sim.guests.items() if 5000 <= vmid <= 5020] == ["somebody-elses"]
    kept = [volume.notes for volume in sim.storages["TrueNas_NVMe"].on("pve1").values() if volume.vmid == 5000]
    assert kept == ["somebody else's"] and "mark" in run.failed["clean-up"], run.output


def test_the_next_run_names_the_leftovers_and_its_commands_remove_them(selftest, sim, monkeypatch):
    before = contents(sim)
    sim.faults.append(Fault(method="DELETE", status=500, message="busy"))
    assert "clean-up" in selftest(sim, *CHANGES, tools=only("create_backup", "delete_volumes")).failed
    sim.faults.clear()
    left = contents(sim)
    run = selftest(sim, tools=list(CHANGE_TOOLS))
    assert contents(sim) == left != before
    settings = run.toolbox.settings
    monkeypatch.setattr(
        assembly, "open_toolbox", lambda demo: assembly.build_toolbox(settings, {"lab": sim.transport()})
    )
    for command in re.findall(r"^ +pve-steward (call .*)$", run.output, re.MULTILINE):
        result = CliRunner().invoke(main, [*shlex.split(command), "--yes"])
        assert result.exit_code == 0, result.output
    assert contents(sim) == before


@pytest.mark.parametrize("path", ["*/qemu", "*/clone", "*/vzdump"])
def test_what_a_request_made_is_removed_although_its_answer_was_lost(selftest, path):
    sim = presets.build("healthy", task_seconds=0.5)
    before = contents(sim)
    sim.faults.append(Fault(method="POST", path=path, drop="after", times=1))
    run = selftest(sim, *CHANGES, tools=only("clone_guest", "create_backup", "delete_volumes"))
    sim.advance(600)
    assert "clean-up" in run.passed and contents(sim) == before, run.output
