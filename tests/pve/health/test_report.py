"""The answer as a whole: its deadline, gaps, size, scope and settings, and the `check` command."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.cli.onboarding.recipes import privileges
from pve_steward.errors import StewardError
from pve_steward.pve.health.decisions.findings import NEXT
from pve_steward.pve.health.settings import Thresholds
from pve_steward.server import assembly
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.nodes import Update
from tests.harness import settings_for, writes
from tests.pve.health.test_diagnosis import AUDITOR


def healthy(**pve3):
    sim = presets.build("healthy")
    vars(sim.nodes["pve3"]).update(pve3)
    return sim


def unreachable():
    sim = healthy()
    sim.faults.append(Fault(drop="connect"))
    return sim


def evidence(report):
    return {row["code"]: row["evidence"] for row in report.get("findings", [])}


async def test_the_demo_clusters_faults_come_worst_first(assistant, sim):
    report = await assistant.read("check_health")
    assert report["verdict"] == "critical"
    assert list(evidence(report)) == [
        *("storage_full", "stale_lock", "backup_failed", "no_backup", "backup_job_no_retention", "task_failed"),
        *("disk_worn", "backup_job_disabled", "orphaned_disk", "updates_pending"),
    ]
    assert not writes(sim)


async def test_a_dead_node_and_a_hung_storage_are_named_at_the_deadline(connect, sim):
    # The client's own timeout is an hour, so only the deadline can end this call.
    sim.nodes["pve3"].online = False
    sim.faults.append(Fault(path="/nodes/*/storage/TrueNas_NVMe/*", hang=True))
    report = await (await connect(sim, target={"timeout": 3600})).read("check_health")
    found = evidence(report)
    assert "pve3" in found["node_down"]
    assert found["storage_unreachable"] == "TrueNas_NVMe: no answer in time, so it is slow or hangs"
    assert "Backups" in found["storage_full"]
    assert "no_backup" not in found
    assert "backups of TrueNas_NVMe: no answer." in report["unchecked"]


async def test_a_hung_node_is_one_finding_and_its_storages_are_not_blamed(connect):
    sim = healthy()
    sim.faults.append(Fault(path="/nodes/pve3/*", hang=True))
    report = await (await connect(sim, target={"timeout": 1.5})).read("check_health")
    assert evidence(report) == {"node_unresponsive": "pve3: no answer"}
    assert len(report["unchecked"]) <= 3


async def test_the_storage_that_stalls_a_nodes_statistics_is_named(connect):
    sim = healthy(reports=False)
    sim.storages["TrueNas_NVMe"].offline_on.add("pve3")
    found = evidence(await (await connect(sim)).read("check_health"))
    assert found["storage_unreachable"] == "TrueNas_NVMe: inactive on pve3"


@pytest.mark.parametrize(
    "path",
    [
        *("/cluster/status", "/cluster/tasks", "/cluster/ha/status/current", "/cluster/ceph/status", "/cluster/backup"),
        *(
            "/cluster/replication",
            "/access/permissions",
            "/storage",
            "*/content",
            "*/pending",
            "*/snapshot",
            "*/agent/ping",
            "/access/tfa",
        ),
        *(f"/nodes/pve2/{tail}" for tail in "status time services tasks apt/* cert* disks/*".split()),
    ],
)
async def test_a_check_that_could_not_run_is_never_ok(connect, path):
    sim = healthy()
    sim.faults.append(Fault(path=path, status=500, message="it broke"))
    report = await (await connect(sim)).call("check_health", include=["guests", "security"])
    assert (report["verdict"], "findings" in report) == ("unknown", False)
    assert "it broke" in report["unchecked"][0] + report["unchecked"][-1]


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("role", ["PVEAuditor", "StewardRead"])
async def test_a_read_only_token_gets_ok_and_is_told_what_it_cannot_see(connect, version, role):
    sim = presets.build("healthy", version)
    sim.nodes["pve3"].updates = [Update("pve-manager", "1", "99")]
    sim.access.roles["StewardRead"] = set(privileges("read", version))
    sim.add_token("steward@pve!read", "secret-of-read", acl={"/": role}, expire=2**32)
    assistant = await connect(sim, target={"token_id": "steward@pve!read", "token_secret": "secret-of-read"})
    report = await assistant.read("check_health", include=["guests", "security"])
    assert (report["verdict"], evidence(report)) == ("ok", {"updates_pending": "pve3: 1 package"})
    assert "unchecked" not in report
    assert report["not_visible"][-1].startswith("orphaned_disk, thin_overcommitted, ha_local_disk: Proxmox hides")
    assert ("agent" in report["not_visible"][0]) == (version == 8)
    assert not [request for request in sim.requests if request.path.endswith("/content")]


async def test_a_read_that_fails_for_a_read_only_token_is_still_unknown(connect):
    sim = healthy()
    sim.faults.append(Fault(path="/nodes/pve2/disks/list", status=500, message="it broke"))
    report = await (await connect(sim, target=AUDITOR)).call("check_health")
    assert (report["verdict"], len(report["unchecked"])) == ("unknown", 1)


async def test_a_missing_right_to_read_is_unknown(connect):
    sim = healthy()
    sim.add_token("steward@pve!part", "secret-of-part", acl={"/": "PVEAuditor", "/nodes/pve2": "PVEVMUser"})
    assistant = await connect(sim, target={"token_id": "steward@pve!part", "token_secret": "secret-of-part"})
    report = await assistant.call("check_health")
    assert report["verdict"] == "unknown"
    assert "Sys.Audit" in report["unchecked"][0]


async def test_missing_zfs_tools_are_a_gap_where_a_storage_needs_them(connect):
    report = await (await connect(healthy(has_zfs_tools=False))).call("check_health")
    assert report["unchecked"][0].startswith("ZFS of pve3: zfsutils-linux not installed")


async def test_version_8_says_that_the_size_of_zfs_cache_is_unknown(connect):
    sim = presets.build("healthy", 8)
    sim.nodes["pve3"].idle_memory = 120 * 2**30
    found = evidence(await (await connect(sim)).read("check_health"))
    assert found == {"node_memory": "pve3: 94%, with ZFS's cache of unknown size"}


async def test_zfs_cache_is_room_for_the_ha_guests_of_another_node(connect):
    sim = healthy()
    for name in ("pve1", "pve3"):
        vars(sim.nodes[name]).update(idle_memory=114 * 2**30, zfs_cache=110 * 2**30)
    assert (await (await connect(sim)).call("check_health"))["verdict"] == "ok"


async def test_a_token_without_rights_gets_no_verdict_and_the_cure(connect, sim):
    sim.add_token("steward@pve!new", "secret-of-new", acl={})
    assistant = await connect(sim, target={"token_id": "steward@pve!new", "token_secret": "secret-of-new"})
    report = await assistant.call("check_health")
    assert (report["verdict"], "findings" in report) == ("unknown", False)
    assert "PVEAuditor /*" in report["warnings"][0]


async def test_requests_and_size_do_not_grow_with_guests(connect):
    requests = []
    for guests in (40, 600):
        sim = presets.sized(3, guests, 30)
        assistant = await connect(sim)
        report = await assistant.read("check_health")
        requests.append(len(sim.requests))
        assert not [request for request in sim.requests if re.search("/(qemu|lxc)/", request.path)]
    assert requests[1] <= requests[0] + 6  # The history of storages that are fuller.
    assert len(assistant.text) < 2000
    assert "more" in evidence(report)["no_backup"]
    cases = await assistant.read("check_health", code="no_backup")
    assert {row["code"] for row in cases["findings"]} == {"no_backup"}
    assert len(cases["findings"]) == 101


async def test_a_code_brings_its_own_pass_and_a_mistyped_one_is_refused(assistant):
    assert len((await assistant.read("check_health", code="old_snapshot"))["findings"]) == 2
    assert "old_snapshot?" in (await assistant.error("check_health", code="old_snapshots"))["message"]


async def test_nothing_outside_the_scope_is_named(connect, sim):
    allow = {"guests": ["tag:lab"], "nodes": ["pve1", "pve3"], "storages": ["local-lvm", "TrueNas_NVMe"]}
    assistant = await connect(sim, target={"allow": allow})
    report = await assistant.read("check_health", include=["guests", "security"])
    assert "disk_worn" in evidence(report)
    assert not re.search(r"mail|win11|gitlab|jellyfin|pve2|Backups|daily-local|150", assistant.text)


async def test_text_from_the_cluster_stays_one_line_without_secrets(connect):
    sim = healthy()
    sim.add_task("download", "x.iso", error="failed: https://ann:hunter22@host/x \x1b[2Jgone")
    found = evidence(await (await connect(sim)).read("check_health"))["task_failed"]
    assert "hunter22" not in found
    assert "\x1b" not in found


async def test_thresholds_and_the_ignore_list_apply(connect, sim):
    ignore = [
        "Storage-Full:backups",
        "*:MAIL",
        "no_backup:tag:lab",
        "disk_worn:pve*",
        "updates_pending",
        "task_failed:1",
    ]
    assistant = await connect(sim, health={"ignore": ignore, "thresholds": {"memory_pct": 1}})
    report = await assistant.read("check_health")
    assert set(evidence(report)) == {
        *("node_memory", "task_failed", "backup_job_no_retention", "backup_job_disabled", "orphaned_disk")
    }
    assert (report["verdict"], report["ignored"]) == ("warning", 6)
    assert not [request for request in sim.requests if "/apt/" in request.path]


async def test_our_own_retention_counts_for_a_job(connect, sim):
    assistant = await connect(sim, target={"retention": {"TrueNas_NVMe": {"max_age_days": 90}}})
    assert "backup_job_no_retention" not in evidence(await assistant.read("check_health"))


@pytest.mark.parametrize(
    ("health", "said"),
    [
        ({"thresholds": {"storage_warn_pct": 70}}, "Did you mean storage_warning_pct"),
        ({"thresholds": {"storage_warning_pct": 0.8}}, "cannot be 0.8"),
        ({"thresholds": {"storage_warning_pct": 95}}, "is above"),
        ({"ignore": ["no_backups:202"]}, "Did you mean no_backup"),
        ({"ignore": ["*"]}, "no known code"),
    ],
)
def test_bad_settings_are_refused_at_the_start(tmp_path, health, said):
    with pytest.raises(StewardError, match=said):
        assembly.build_toolbox(settings_for(tmp_path, {"lab": {}}, health=health))


def test_the_manual_lists_every_code_and_threshold():
    manual = (Path(__file__).parents[3] / "docs" / "health.md").read_text()
    assert not [code for code in NEXT if f"`{code}`" not in manual]
    for name in Thresholds.__struct_fields__:
        assert f"| `{name}` | {getattr(Thresholds(), name)} |" in manual


@pytest.fixture
def check(monkeypatch, tmp_path, commands_on_the_clock):
    def check(*arguments, login=None, **sims):
        settings = settings_for(tmp_path, dict.fromkeys(sims, login or {}))
        toolbox = assembly.build_toolbox(settings, {name: sim.transport() for name, sim in sims.items()})
        monkeypatch.setattr(assembly, "open_toolbox", lambda demo: toolbox)
        return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)

    return check


@pytest.mark.parametrize(
    ("sims", "status", "first_line"),
    [
        (lambda: {"a": healthy()}, 0, "OK: no findings"),
        (lambda: {"a": healthy(iowait=0.5)}, 1, "WARNING: 1 warning"),
        (lambda: {"a": healthy(online=False)}, 2, "CRITICAL: 1 critical, 1 warning"),
        (lambda: {"a": unreachable()}, 3, "UNKNOWN: Cannot connect"),
        (lambda: {"a": healthy(), "b": healthy()}, 0, "OK: a ok, b ok"),
        (lambda: {"a": healthy(), "b": unreachable()}, 3, "UNKNOWN: a ok, b unknown"),
        (lambda: {"a": unreachable(), "b": healthy(online=False)}, 2, "CRITICAL: a unknown, b critical"),
    ],
)
def test_check_exits_as_a_monitoring_plugin(check, sims, status, first_line):
    result = check(**sims())
    assert result.exit_code == status
    assert result.stdout.startswith(first_line)


def test_check_exits_with_0_for_a_read_only_token_and_names_what_it_cannot_see(check):
    result = check(a=healthy(), login=AUDITOR)
    assert result.exit_code == 0
    assert result.stdout.startswith("OK: no findings\nnot visible orphaned_disk, ")


def test_checks_options(check):
    assert check("--quiet", "--target", "a", a=healthy()).output == ""
    assert check("--target", "a", a=healthy(), b=unreachable()).exit_code == 0
    assert check("--nonsense", a=healthy()).exit_code == 3
    assert check("--target", "c", a=healthy(), b=healthy()).exit_code == 3
    report = json.loads(check("--json", "--guest", "win11", a=healthy(), b=presets.build("demo")).stdout)
    assert report["verdict"] == "critical"
    assert report["clusters"]["b"]["findings"][0]["code"] == "iso_missing"


def test_check_without_a_configuration_is_unknown():
    result = CliRunner().invoke(main, ["check"])
    assert (result.exit_code, "pve-steward init" in result.stdout) == (3, True)
