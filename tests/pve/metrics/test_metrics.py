import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest

from pve_steward.errors import StewardError
from pve_steward.pve.metrics.decisions.windows import Window, parse_window
from pve_steward.pve.metrics.reads import GUEST_METRICS, History, Sample, summaries
from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.extras import Peak
from pve_steward.units import utc
from tests.shared import shared_json

BERLIN = ZoneInfo("Europe/Berlin")
MONDAY_MORNING = datetime(2026, 3, 30, 9, 30, tzinfo=BERLIN)  # The clocks went forward the day before.


@pytest.mark.parametrize(
    ("typed", "start", "end"),
    [
        *((text, "30 02:00", "30 04:00") for text in ("3am", "at 3 AM", "around 3 a.m.", "03:00", "3 am last night")),
        *((text, "30 02:00", "30 04:00") for text in ("2026-03-30T01:00Z", "2026-03-30 03:00:00", "today at 3am")),
        *((text, "30 07:30", "30 09:30") for text in ("2h", "last 2 hours", "past 120 min", "-2h", "since 7:30")),
        *((text, "29 22:00", "30 00:00") for text in ("11pm", "last night at 11 pm", "yesterday, 23:00", "21:00 UTC")),
        *((text, "30 03:00", "30 05:00") for text in ("3am..5am", "between 3am and 5am", "03:00-05:00", "3am - 5am")),
        *((text, "29 00:00", "30 00:00") for text in ("yesterday", "on Sunday", "2026-03-29")),
        ("2026-03-29T20:00-05:00", "30 02:00", "30 04:00"),
        ("from 22:00 to 02:00", "29 22:00", "30 02:00"),
        ("last night", "29 20:00", "30 07:00"),
        ("this morning", "30 05:00", "30 09:30"),
        ("3 hours ago", "30 05:30", "30 07:30"),
        ("last hour", "30 08:30", "30 09:30"),
        ("saturday noon", "28 11:00", "28 13:00"),
        ("friday..saturday", "27 00:00", "29 00:00"),
    ],
)
def test_a_window_is_read_as_people_write_it(typed, start, end):
    window = parse_window(typed, MONDAY_MORNING, margin=3600)
    assert [f"{datetime.fromtimestamp(each, BERLIN):%d %H:%M}" for each in (window.start, window.end)] == [start, end]


@pytest.mark.parametrize(
    "typed",
    ["", "3", "13pm", "25:00", "soon", "0h", "5y", "2030-01-01", "2026-02-30", "0001-01-01", "1h..2h", "x" * 9999],
)
def test_an_unclear_window_is_refused(typed):
    with pytest.raises(StewardError) as refusal:
        parse_window(typed, MONDAY_MORNING, margin=3600)
    assert refusal.value.code == "invalid_argument"


def by_metric(answer):
    return {row["metric"]: row for row in answer["metrics"]}


def plant_slow_copy(sim):
    """The preset's peak is at 03:00, which is too fresh or too old for a test at some hours of the day."""
    night, node = (time.time() - 12 * 3600) // 10800 * 10800, sim.guests[103].node
    sim.peaks[:] = [
        Peak(103, night, 900, {"cpu": 0.97, "diskread": 220 << 20}),
        Peak(node, night, 900, {"iowait": 0.18}),
    ]
    sim.add_task("imgcopy", node=node, age_days=(time.time() - night - 3000) / 86400, seconds=3000)
    return night


@pytest.mark.parametrize("version", [8, 9])
async def test_a_peak_is_traced_to_the_task_that_ran(connect, version):
    sim = presets.build("demo", version=version)
    night = plant_slow_copy(sim)
    sim.add_task("qmsnapshot", 103, node=sim.guests[103].node, age_days=(time.time() - night + 7200) / 86400)
    answer = await (await connect(sim)).read("get_metrics", guest="nextcloud", when="2d")
    cpu = by_metric(answer)["cpu_pct"]
    assert (cpu["peak"], cpu["peak_at"], 97 in cpu["highs"]) == (97, utc(night), True)
    assert cpu["avg"] <= cpu["p95"]
    assert cpu["avg"] < 40
    assert by_metric(answer)["node_iowait_pct"]["peak"] == 18
    assert answer["step_min"] == {8: 180, 9: 30}[version]
    tasks = [task["task"] for task in answer["tasks"]]
    assert tasks[0] == f"imgcopy on {sim.guests[103].node}"
    assert not [task for task in tasks if "qmsnapshot" in task]


async def test_a_time_of_day_is_the_clusters_own(assistant, sim):
    sim.zone = ZoneInfo("Asia/Kolkata")
    then = (datetime.now(sim.zone) - timedelta(hours=5)).replace(minute=0, second=0, microsecond=0)
    sim.peaks[:] = [Peak(100, then.timestamp(), 600, {"cpu": 0.88})]
    answer = await assistant.read("get_metrics", guest="web", when=f"at {then:%I %p}")
    assert answer["window"] == f"{utc(then.timestamp() - 3600)}..{utc(then.timestamp() + 3600)}"
    assert by_metric(answer)["cpu_pct"]["peak_at"] == utc(then.timestamp())


async def test_the_busiest_guests_are_those_of_the_window(assistant, sim):
    night = plant_slow_copy(sim)
    answer = await assistant.read("get_metrics", when=utc(night), by="disk")
    assert (answer["busiest"][0]["guest"], answer["busiest"][0]["peak_disk_mib_s"]) == ("nextcloud (103)", 220)
    assert answer["tasks"][0]["task"] == f"imgcopy on {sim.guests[103].node}"
    assert max(row["iowait_peak_pct"] for row in answer["nodes"]) == 18
    assert "sizing" not in answer
    assert "nextcloud (103)" in [row["guest"] for row in (await assistant.read("get_metrics", when="2d"))["busiest"]]
    on_node = await assistant.read("get_metrics", node="PVE2", when="1h")
    assert {sim.guests[int(row["guest"][-4:-1])].node for row in on_node["busiest"]} == {"pve2"}
    assert "iowait_pct" in by_metric(on_node)


async def test_sizing_names_the_idle_giant_but_not_after_a_short_peak(connect):
    sim = presets.build("demo", version=8)
    assistant = await connect(sim)
    advice = (await assistant.call("get_metrics", when="7d"))["sizing"]["analytics (106)"]
    assert all(part in advice for part in ("idle", "of 12 cores, 2 would do", "of 32 GiB, 4 would do"))
    sim.peaks.append(Peak(106, time.time() - 3 * 86400, 60, {"cpu": 0.9, "mem": 30 << 30}))
    assert "would do" not in (await assistant.call("get_metrics", when="7d"))["sizing"]["analytics (106)"]


async def test_nothing_is_advised_from_memory_without_ballooning(assistant, sim):
    sim.guests[106].config["balloon"] = 0
    sim.peaks.append(Peak(106, 0, time.time() + 86400, {"mem": 1 << 30}))  # The host has only handed out a little.
    for arguments in ({"guest": "analytics"}, {"guests": ["analytics"]}):
        answer = await assistant.call("get_metrics", when="7d", **arguments)
        assert "cores" in answer["sizing"]["analytics (106)"]
        assert "GiB" not in answer["sizing"]["analytics (106)"]
    assert "host's view" in (await assistant.call("get_metrics", guest="analytics"))["notes"][0]


async def test_a_storage_shows_its_growth(assistant):
    used = by_metric(await assistant.read("get_metrics", storage="backups", when="3d"))["used_pct"]
    assert used["trend"] == "rising"
    assert used["highs"] == sorted(used["highs"])
    assert (await assistant.error("get_metrics", storage="local"))["code"] == "ambiguous"
    assert (await assistant.error("get_metrics", storage="Backups", guest="web"))["code"] == "invalid_argument"


async def test_no_samples_are_not_zero(assistant, sim):
    stopped = await assistant.read("get_metrics", guest="build")
    assert "cpu_pct" not in by_metric(stopped)
    assert stopped["notes"][0].startswith("No samples in this window")
    sim.nodes["pve3"].online, sim.nodes["pve3"].offline_since = False, time.time() - 1800
    dead = await assistant.read("get_metrics", node="pve3", when="1h")
    assert dead["notes"][0].startswith(("No samples for 49%", "No samples for 50%"))
    assert "Offline: pve3" in dead["warnings"][0]


def test_the_recorded_history_of_a_stopped_vm_gives_no_figures():
    recorded = shared_json("pve/captures/luthermonson-go-proxmox/qemu_rrddata.json")["data"]
    samples = msgspec.convert(recorded, list[Sample])
    history = History(Window(samples[0].time, samples[-1].time), 60, samples)
    assert len(samples) == 70
    assert summaries(GUEST_METRICS, history, history) == []


async def test_the_scope_holds(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["web"]}})
    answer = await assistant.read("get_metrics", when=utc(sim.peaks[0].start))
    assert [row["guest"] for row in answer["busiest"]] == ["web (100)"]
    assert "tasks" not in answer
    assert (await assistant.error("get_metrics", guest="103"))["code"] == "not_found"


async def test_a_large_cluster_costs_a_bounded_number_of_requests(connect):
    sim = presets.sized(3, 300, 0, version=8)
    answer = await (await connect(sim)).call("get_metrics", when="1h")
    assert "only the 150 busiest" in answer["warnings"][0]
    assert len(sim.requests) < 170


async def test_an_idle_guest_is_found_behind_more_busy_ones_than_are_compared(assistant, sim, monkeypatch):
    monkeypatch.setattr("pve_steward.pve.metrics.decisions.shortlist.MOST_BUSY", 2)
    sim.version = 8  # Its histories are shorter.
    sim.add_guest(300, "forgotten", cpu_load=0.002, memory=512)
    answer = await assistant.call("get_metrics", when="7d")
    assert answer["sizing"]["forgotten (300)"].startswith("idle")
    assert "that look idle or oversized" in answer["warnings"][0]


async def test_the_guests_that_are_compared_are_the_busiest_by_what_is_asked(assistant, sim, monkeypatch):
    monkeypatch.setattr("pve_steward.pve.metrics.decisions.shortlist.MOST_BUSY", 2)
    sim.add_guest(300, "cache", cpu_load=0.002, memory=65536)
    assert (await assistant.read("get_metrics", when="1h", by="mem"))["busiest"][0]["guest"] == "cache (300)"


async def test_what_hangs_is_named_and_the_rest_is_answered(connect, sim):
    sim.faults += [Fault(path=path, hang=True) for path in ("*/time", "*/107/rrddata")]
    sim.faults.append(Fault(path="/nodes/pve2/rrddata", status=596))
    answer = await (await connect(sim, target={"timeout": 0.3})).read("get_metrics", when="since 30 minutes ago")
    assert answer["busiest"]
    assert [row["node"] for row in answer["nodes"] if row["cpu_avg_pct"] is None] == ["pve2"]
    assert all(part in " ".join(answer["warnings"]) for part in ("UTC is assumed", "gitlab (107)", "pve2"))
