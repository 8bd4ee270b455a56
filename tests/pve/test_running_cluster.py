"""The read tools on the answers of a running cluster. The simulator only fills in what was not recorded."""

import json
from statistics import mean
from urllib.parse import unquote

import pytest

from pve_steward.simulator import Fault, presets
from tests.simulator.replaying import recorded_data, running_exchanges
from tests.simulator.scenes.lab import Lab

HEALTHY = ("healthy/resources", "healthy/cluster-status", "healthy/ha-status", "healthy/nodes")
END_OF_RECORDING = 1798901625


@pytest.fixture
def lab(clock):
    clock.set_date(END_OF_RECORDING)
    return Lab()


@pytest.fixture
def replaying(clock, connect, lab):
    """`await replaying(names...)` gives an assistant whose cluster answers so, at the time of the recording."""

    async def replaying(*names, guests="healthy/resources", at=END_OF_RECORDING, **target):
        clock.set_date(at)
        lab.guests_as_in(guests)
        lab.sim.add_token(presets.TOKEN_ID, presets.TOKEN_SECRET)
        for name in names:
            request, response = (running_exchanges()[name][side] for side in ("request", "response"))
            path = unquote(request["path"]).partition("?")[0].removeprefix("/api2/json")
            reason, body = response["status_line"].split(" ", 2)[2], (response["body"] or "").encode()
            fault = Fault(method=request["method"], path=path, status=response["status"], message=reason, body=body)
            lab.sim.faults.append(fault)
        return await connect(lab.sim, target=target)

    return replaying


def failover(moment):
    members = "no-quorum" if moment == "no-quorum" else "dead-node-early"
    return f"{moment}/resources", f"{moment}/ha-status", f"{members}/cluster-status", "dead-node/proxied-get"


async def findings(assistant, **arguments):
    return (await assistant.read("check_health", **arguments)).get("findings", [])


async def test_a_sound_cluster_is_described(replaying):
    assistant = await replaying(*HEALTHY, "state/cluster/ha/rules")
    answer = await assistant.read("describe_cluster")
    assert (answer["quorum"], answer["pools"]) == ("ok, 3 of 3 nodes online", {"lab": 2})
    assert answer["guests"] == {"container": 3, "vm": 5, "running": 3, "stopped": 3, "template": 2}
    assert [(row["node"], row["cpu_pct"], row["mem_pct"], row["guests"]) for row in answer["nodes"]] == [
        ("pve1", 9, 17, 4),
        ("pve2", 8, 17, 2),
        ("pve3", 9, 17, 2),
    ]
    assert answer["ha_guests"] == "web (102) on pve2, db3 (109) on pve3"
    assert [(rule["rule"], rule["kind"]) for rule in answer["ha_rules"]] == [("pin", "node-affinity, strict")]


async def test_shared_storage_is_listed_once(replaying):
    rows = await (await replaying(*HEALTHY)).rows("list_storage")
    assert sorted(row["storage"] for row in rows) == ["btr"] * 3 + ["local"] * 3 + ["shared"]
    assert [round(row["used_pct"]) for row in rows if row["storage"] == "shared"] == [12]


@pytest.mark.parametrize(
    ("moment", "quorum", "web", "db3"),
    [
        ("dead-node-early", "ok, 2 of 3", "running", ("unknown", "pve3", "started")),
        ("dead-node-t33", "ok, 2 of 3", "running", ("unknown", "pve3", "started")),
        ("dead-node-t74", "ok, 2 of 3", "running", ("unknown", "pve3", "fence")),
        ("dead-node-t143", "ok, 2 of 3", "running", ("running", "pve1", "started")),
        ("no-quorum", "LOST, 1 of 3", "unknown", ("running", "pve1", "started")),
    ],
)
async def test_a_dead_nodes_last_samples_are_not_believed(replaying, moment, quorum, web, db3):
    assistant = await replaying(*failover(moment))
    assert (await assistant.call("describe_cluster"))["quorum"].startswith(quorum)
    answer = await assistant.call("list_guests", guests=["102", "109"], fields=["status", "node", "ha"])
    assert (answer["rows"][0][0], tuple(answer["rows"][1])) == (web, db3)
    assert "pve3" in answer["warnings"][0]


@pytest.mark.parametrize(("name", "status"), [("paused", "paused"), ("hibernated", "hibernated")])
async def test_a_suspended_vm_is_neither_running_nor_stopped(replaying, name, status):
    read = f"power/{name.removesuffix('d')}/read-status-current"
    assistant = await replaying(f"resources/{name}", read, guests=f"resources/{name}")
    assert (await assistant.call("get_guest", guest="db"))["status"] == status
    assert [row["status"] for row in await assistant.rows("list_guests", guests=["db"])] == [status]


async def test_a_paused_vms_agent_is_not_called_missing(replaying):
    names = ("resources/paused", "power/pause/read-status-current", "agent/silent/network-get")
    assistant = await replaying(*names, guests="resources/paused")
    answer = await assistant.call("get_guest", guest="db", include=["addresses"])
    assert (answer["status"], answer.get("addresses") or None) == ("paused", None)
    assert "Enable the agent" not in assistant.text


async def test_a_running_vm(replaying):
    reads = ("status/current", "config", "pending", "snapshot", "agent/network-get-interfaces", "agent/ping")
    assistant = await replaying(*HEALTHY, *(f"running/{name}" for name in (*reads, "agent/get-fsinfo")))
    answer = await assistant.read("get_guest", guest="db", include=["addresses", "agent", "disks", "pending"])
    assert (answer["status"], answer["cpu_pct"], answer["mem_gib"]) == ("running", 6, 0.049)
    assert (answer["addresses"], answer["agent"], answer["pending"]) == ({"eth0": ["192.0.2.197"]}, "answers", [])
    assert [(disk["disk"], disk["size_gib"]) for disk in answer["disks"]] == [("scsi0", 0.25)]
    snapshots = await assistant.rows("list_snapshots")
    assert [(row["id"], row["snapshot"], row["taken"], row["ram"]) for row in snapshots] == [
        (105, "nq", "2027-01-02T14:43Z", False)
    ]


async def test_pending_changes(replaying):
    assistant = await replaying("config/pending/read-pending", guests="resources/paused")
    pending = (await assistant.read("get_guest", guest="db", include=["pending"]))["pending"]
    assert [tuple(map(str, row.values())) for row in pending] == [("cores", "1", "2"), ("memory", "160", "192")]


@pytest.mark.parametrize(
    ("name", "exit_code", "stream", "key"),
    [("exec", 0, "stdout", "out-data"), ("exec-stderr", 1, "stderr", "err-data")],
)
async def test_a_commands_result(replaying, name, exit_code, stream, key):
    names, rules = (f"agent/{name}", f"agent/{name}/read-exec-status"), [{"guests": ["web"], "allow": [["x"]]}]
    assistant = await replaying(*names, guests="resources/paused", commands=rules)
    answer = await assistant.change("run_command", guest="web", command=["x"])
    assert answer["result"] == {"exit_code": exit_code, stream: recorded_data(names[1])[key]}


async def test_a_missing_program_is_not_blamed_on_the_node(replaying):
    rules = [{"guests": ["web"], "allow": [["nosuch"]]}]
    assistant = await replaying("agent/exec-missing-program", guests="resources/paused", commands=rules)
    await assistant.attempt("run_command", guest="web", command=["nosuch"])
    assert "no such program" in assistant.text
    assert "its load" not in assistant.text


async def test_a_node(replaying):
    assistant = await replaying(*HEALTHY, "state/nodes/pve2/status")
    [row] = (await assistant.read("get_node", node="pve2"))["status"]
    assert (row["version"], row["cores"], row["mem_gib"], row["mem_pct"], row["root_pct"]) == (
        "9.2.11",
        2,
        23.5,
        16,
        12,
    )
    assert row["swap_pct"] is None


async def test_history_with_gaps(replaying):
    assistant = await replaying(*HEALTHY, "rrddata/vm-hour", "rrddata/node-hour", "rrddata/storage-hour")
    answer = await assistant.read("get_metrics", guest="web", when="50m")
    metrics = {row["metric"]: row for row in answer["metrics"]}
    samples = [100 * row["cpu"] for row in recorded_data("rrddata/vm-hour") if "cpu" in row]
    assert metrics["cpu_pct"]["avg"] == pytest.approx(mean(samples), abs=0.1)
    assert metrics["cpu_pct"]["peak"] == pytest.approx(max(samples), abs=0.5)
    assert (metrics["node_cpu_pct"]["peak"], metrics["node_cpu_pct"]["trend"]) == (100, "falling")
    assert answer["notes"][0].startswith("No samples for 4")
    [used] = (await assistant.read("get_metrics", storage="shared", node="pve2", when="50m"))["metrics"]
    assert (used["metric"], used["avg"]) == ("used_pct", 12)


async def test_a_week_that_holds_one_sample(replaying):
    assistant = await replaying(*HEALTHY, "rrddata/vm-week", "rrddata/node-week")
    assert (await assistant.call("get_metrics", node="pve2", when="7d"))["notes"][0].startswith("No samples for 99%")
    answer = await assistant.read("get_metrics", guest="web", when="7d")
    assert "cpu_pct" not in [row["metric"] for row in answer["metrics"]]
    assert "shorter `when`" in answer["notes"][1]


async def test_a_stopped_container_has_no_history_of_zeros(replaying):
    assistant = await replaying(*HEALTHY, "rrddata/stopped-ct-hour", "rrddata/node-hour")
    answer = await assistant.read("get_metrics", guest="ct2", when="50m")
    assert [row["metric"] for row in answer["metrics"]] == ["node_cpu_pct", "node_iowait_pct"]


async def test_backups_and_their_jobs(replaying):
    content = "state/nodes/pve1/storage/shared/content"
    assistant = await replaying(*HEALTHY, content, "state/cluster/backup", "state/cluster/backup-info/not-backed-up")
    rows = await assistant.rows("list_backups", guests=["100"])
    own = [row for row in recorded_data(content) if row.get("vmid") == 100]
    newest_first = sorted(own, key=lambda row: -row["ctime"])
    assert [(row["volume"], row["protected"]) for row in rows] == [(r["volid"], "protected" in r) for r in newest_first]
    answer = await assistant.call("analyze_backups")
    assert [job.partition(":")[0] for job in answer["jobs"] if "disabled" in job] == ["quick"]
    assert (answer["no_backup"], answer["guest_gone"][0][:6]) == (["db3 (109)"], "177: 1")
    assert "no_job" not in answer


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("scheduled-backup/pve1", "VM 104 failed - VM is locked (clone)"),
        ("backup/vm-2", "can't lock file"),
        ("backup/aborted", "interrupted by signal"),
        ("migrate/format-unsupported", "unsupported format 'qcow2'"),
        ("start/no-memory", "Cannot allocate memory"),
        ("start/timeout", "got timeout"),
        ("download/404", "404"),
        ("ha/start-in-error", "in error state"),
    ],
)
async def test_a_failed_tasks_cause_comes_first(replaying, name, cause):
    assistant = await replaying(f"{name}/task-status", f"{name}/task-log")
    answer = await assistant.call("get_job", job_id=recorded_data(f"{name}/task-status")["upid"])
    assert answer["status"] == "failed"
    assert cause in answer["summary"] or cause in answer["rows"][1][0]


async def test_the_cluster_log_tells_who_changed_a_vm(replaying):
    assistant = await replaying("outside/cluster-log", at=recorded_data("outside/cluster-log")[0]["time"])
    rows = await assistant.rows("read_logs", source="cluster", text="update VM")
    assert [(row["source"], row["text"].split()[0]) for row in rows] == [
        *[("pvedaemon", "<admin@pve!lab>")] * 3,
        ("qm", "<root@pam>"),
    ]
    assert "-cipassword <hidden> -cores 2" in rows[2]["text"]


@pytest.mark.parametrize(
    ("names", "critical"),
    [
        (HEALTHY, {}),
        (failover("dead-node-early"), {"node_down": "pve3"}),
        (failover("dead-node-t74"), {"node_down": "pve3", "ha_recovering": "db3 (109)"}),
        (failover("dead-node-t131"), {"node_down": "pve3"}),
    ],
)
async def test_health_through_a_failover(replaying, names, critical):
    found = [each for each in await findings(await replaying(*names)) if each["severity"] == "critical"]
    assert {each["code"]: each["evidence"].partition(":")[0] for each in found} == critical


async def test_health_without_quorum(replaying):
    first = (await findings(await replaying(*failover("no-quorum"))))[0]
    assert (first["severity"], first["code"]) == ("critical", "no_quorum")


@pytest.mark.parametrize(
    ("name", "is_disarmed", "state"),
    [
        ("ha/status-just-added", False, "queued"),
        ("ha/status", False, "started"),
        ("ha/status-right-after-migration", False, "migrate"),
        ("disarm/freeze/ha-status", True, "freeze"),
        ("disarm/ignore/ha-status", True, "ignore"),
    ],
)
async def test_the_states_of_ha(replaying, name, is_disarmed, state):
    assistant = await replaying("healthy/resources", name)
    codes = {each["code"] for each in await findings(assistant)}
    assert {code for code in codes if code.startswith("ha_")} == ({"ha_disarmed"} if is_disarmed else set())
    answer = await assistant.call("get_guest", guest="web" if is_disarmed else "db3", include=["ha"])
    assert (answer["ha"]["state"], answer["ha"]["requested"]) == (state, "started")


async def test_a_node_in_maintenance(replaying):
    assistant = await replaying("maintenance/on/resources", "maintenance/on/ha-status")
    nodes = (await assistant.read("describe_cluster"))["nodes"]
    assert [row["node"] for row in nodes if "maintenance" in row["status"]] == ["pve3"]
    assert not [each for each in await findings(assistant) if each["severity"] == "critical"]


async def test_a_failed_start_after_a_restore_is_listed(replaying):
    name = "drill/start-failed/tasks"
    assistant = await replaying(name, at=recorded_data(name)[0]["endtime"])
    rows = await assistant.rows("list_jobs")
    assert [(row["what"].split()[0], row["status"], row["user"]) for row in rows] == [
        ("qmstop", "done", "admin@pve!lab"),
        ("qmstart", "failed", "admin@pve!lab"),
        ("qmrestore", "done", "admin@pve!lab"),
    ]
    assert "QEMU exited" in rows[1]["detail"]


async def test_a_lock_that_none_of_the_clusters_tasks_holds_is_stale(replaying, lab):
    assistant = await replaying("cluster-tasks")
    lab.sim.guests[104].config["lock"] = "clone"
    assert [
        each["evidence"].partition(":")[0] for each in await findings(assistant) if each["code"] == "stale_lock"
    ] == ["deaf (104)"]


async def test_the_guest_that_a_scheduled_backup_failed_on_is_named(replaying, lab):
    run = recorded_data("scheduled-backup/pve1/task-status")["upid"]
    rows = [row for row in recorded_data("cluster-tasks") if row["upid"] == run]
    lab.sim.faults.append(Fault(path="/nodes/pve1/tasks", body=json.dumps({"data": rows}).encode()))
    assistant = await replaying(*HEALTHY, "scheduled-backup/pve1/task-log", "state/nodes/pve1/storage/shared/content")
    [failure] = (await assistant.call("analyze_backups"))["failed"]
    assert failure.startswith("deaf (104)")
    assert "VM is locked (clone)" in failure


async def test_an_ha_guest_in_the_error_state(replaying, lab):
    lab.vm(106, "pve1", status="stopped", ha="started")
    assistant = await replaying("ha/status-error")
    assert (await assistant.call("get_guest", guest="106", include=["ha"]))["ha"]["state"] == "error"


async def test_a_card_whose_link_is_down_has_no_address(replaying, lab):
    lab.vm(910, "pve1")
    assistant = await replaying("drill/network-get-interfaces")
    answer = await assistant.call("get_guest", guest="910", include=["addresses"])
    assert not any(answer["addresses"].values())
    assert "Could not read" not in assistant.text
