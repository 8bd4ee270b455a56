import json
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pve_steward.simulator import presets
from pve_steward.simulator.faults import Fault
from pve_steward.simulator.state.extras import Firewall
from pve_steward.simulator.state.nodes import JournalLine
from pve_steward.units import utc


def log(sim, minutes_ago, text, service="corosync", node="pve1", pid=7):
    moment = int(time.time() - 60 * minutes_ago)
    sim.nodes[node].journal.append(JournalLine(moment, service, text, pid))
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


@pytest.mark.parametrize("arguments", [{}, {"when": "1h"}, {"service": "corosync"}])
@pytest.mark.parametrize("version", [8, 9])
async def test_the_newest_lines_come_first_in_utc_with_repeats_folded(connect, version, arguments):
    sim = presets.build("healthy", version=version)
    sim.zone = ZoneInfo("America/New_York")
    first, *_, last = [log(sim, 9 - turn, "link: host: 2 link: 0 is down", pid=turn) for turn in range(5)]
    newest = log(sim, 0, "Members[3]: 1 2 3", node="pve2")
    rows = await (await connect(sim)).rows("read_logs", **arguments)
    assert [list(row.values()) for row in rows if row["source"] == "corosync"] == [
        [newest, "pve2", "corosync", "Members[3]: 1 2 3", None],
        [last, "pve1", "corosync", "link: host: 2 link: 0 is down", f"5x since {first}"],
    ]
    assert not [row for row in rows if "s=" in row["text"] or row["time"] is None]


async def test_lines_are_found_by_time_service_text_and_guest(assistant, sim):
    node = sim.guests[100].node
    at = log(sim, 60 * 24 * 20, "Out of memory: Killed process 1100 (kvm)", "kernel")
    log(sim, 5, "tap100i0: entered disabled state", "kernel", node)
    log(sim, 4, "martian source 10.0.0.100, 1100 bytes", "kernel", node)

    async def texts(**arguments):
        return [row["text"][:9] for row in await assistant.rows("read_logs", **arguments)]

    assert await texts(when=at, service="kernel") == ["Out of me"]
    assert await texts(text="OUT OF MEMORY | martian") == ["martian s", "Out of me"]
    assert await texts(guest="web", when="10m") == ["tap100i0:"]
    assert await texts(service="nothing") == []


async def test_a_long_log_is_read_from_its_end_and_says_so(assistant, sim):
    for number in range(1500):
        log(sim, 30 - number / 100, f"line {number} " + "x" * 2000 * (number > 1400))
    answer = await assistant.read("read_logs", node="Pve1", when="40m..10m")
    ours = [row["text"] for row in answer["rows"] if row["source"] == "corosync"]
    assert ours[0].startswith("line 1499 ")
    assert len(assistant.text) < 11_000
    assert "newest 1000 lines" in answer["warnings"][0]
    following = await assistant.rows("read_logs", cursor=answer["next_cursor"])
    assert f"line {1499 - len(ours)} " in "".join(row["text"] for row in following[:2])


async def test_secrets_are_masked_and_cannot_be_searched_for(assistant, sim):
    log(sim, 1, "<root@pam> update CT 200: -env DB_PASS=hunter22", "pvedaemon")
    log(sim, 1, "fetch https://bob:hunter22@mirror.example/ \x1b[2Jfailed", "pvedaemon")
    sim.add_task("vzcreate", 200, log=["password: hunter22"])
    for source in ("journal", "tasks"):
        await assistant.call("read_logs", source=source, when="5m")
        assert "**********" in assistant.text
        assert "hunter22" not in assistant.text
        assert "\\u001b" not in assistant.text
        assert not await assistant.rows("read_logs", source=source, text="hunter")


async def test_a_guests_task_logs_include_its_part_of_the_nightly_backup(assistant):
    texts = [row["text"] for row in await assistant.rows("read_logs", source="tasks", guest="mail")]
    assert any("Backup of VM 104 failed - VM is locked" in text for text in texts)
    assert [text for text in texts if "Starting Backup" in text] == ["INFO: Starting Backup of VM 104 (qemu)"]
    [row] = await assistant.rows("read_logs", source="tasks", service="qmstart", text="error")
    assert (row["source"], "virtio-win" in row["text"]) == ("qmstart 105", True)


async def test_a_guests_lines_are_found_on_the_node_that_it_has_left(assistant, sim):
    before = sim.guests[104].node
    log(sim, 5, "tap104i0: entered disabled state", "kernel", before)
    sim.firewalls["104"] = Firewall(log=[(time.time() - 60, "policy DROP: DPT=25")], logged_on=before)
    sim.guests[104].node = next(node for node in sim.nodes if node != before)
    rows = await assistant.rows("read_logs", guest="mail", text="tap104")
    assert [row["node"] for row in rows] == [before]
    assert [row["node"] for row in await assistant.rows("read_logs", source="firewall", guest="mail")] == [before]
    rows = await assistant.rows("read_logs", source="tasks", guest="mail", text="Backup of VM 104 failed")
    assert {row["node"] for row in rows} == {before}


async def test_the_cluster_log_tells_who_stopped_a_guest(assistant):
    rows = await assistant.rows("read_logs", source="cluster", guest="staging")
    assert [row["text"] for row in rows] == [
        "<operator@pve> end task qmstop 108 OK",
        "<operator@pve> starting task qmstop 108",
    ]


async def test_firewall_drops_that_differ_only_in_source_port_are_one_row(assistant, sim):
    sim.zone = ZoneInfo("Asia/Kolkata")
    now = int(time.time())
    sim.firewalls["100"].log = [(now - n, f"policy DROP: SRC=198.51.100.7 SPT={4000 + n} DPT=23") for n in range(30)]
    for arguments in ({"guest": "web"}, {}):
        [row] = await assistant.rows("read_logs", source="firewall", **arguments)
        assert (row["time"][:16], row["source"], row["repeats"][:3]) == (utc(now)[:16], "tap100i0-IN", "30x")


async def test_logs_that_may_tell_of_hidden_guests_are_refused(connect, sim):
    assistant = await connect(sim, target={"allow": {"guests": ["100", "105"]}})
    for arguments in ({}, {"guest": "100"}, {"source": "cluster"}, {"source": "firewall"}):
        assert (await assistant.error("read_logs", **arguments))["code"] == "out_of_scope"
    assert not sim.requests
    assert {row["source"] for row in await assistant.rows("read_logs", source="tasks")} == {"qmstart 105"}
    assert await assistant.rows("read_logs", source="firewall", guest="100", when="2d")
    assert (await assistant.error("read_logs", source="firewall", guest="101"))["code"] == "not_found"


async def test_what_cannot_be_read_is_named(connect, sim):
    sim.nodes["pve3"].online = False
    answer = await (await connect(sim)).read("read_logs")
    assert {row["node"] for row in answer["rows"]} == {"pve1", "pve2"}
    assert any("the journal of pve3" in warning for warning in answer["warnings"])
    auditor = await connect(sim, target={"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET})
    for source in ("journal", "cluster"):
        assert "Sys.Syslog" in " ".join((await auditor.call("read_logs", source=source))["warnings"])


async def test_boot_marks_wrapped_lines_and_raw_bytes_survive(assistant, sim):
    then = datetime.now(UTC).replace(microsecond=0) - timedelta(days=200)
    lines = [
        f"{then:%b %d %H:%M:%S} pve1 postfix/smtp[88]: " + "für root".encode().decode("latin-1"),
        "                    password: hunter22",
        "-- Boot 0f1e2d3c --",
        f"{then:%b %d %H:%M:%S} pve1 kernel: [    0.0] Linux version 6.14",
    ]
    sim.faults.append(Fault(path="*/journal", body=json.dumps({"data": ["s=1", *lines, "s=2"]}).encode()))
    rows = await assistant.rows("read_logs", node="pve1")
    assert {row["time"] for row in rows} == {f"{then:%Y-%m-%dT%H:%M:%SZ}"}
    assert [(row["source"], row["text"]) for row in reversed(rows)] == [
        ("postfix/smtp", "für root"),
        ("postfix/smtp", "password: **********"),
        ("journal", "-- Boot 0f1e2d3c --"),
        ("kernel", "[    0.0] Linux version 6.14"),
    ]
