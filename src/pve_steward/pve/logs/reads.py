"""The journal and the task, cluster and firewall logs, as entries of one shape."""

import asyncio
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

from msgspec import Struct

from pve_steward.errors import shorten
from pve_steward.pve.client.failures import grant_of
from pve_steward.pve.client.tasks import UPID, LogLine, Task, parse_upid, read_log
from pve_steward.pve.inventory.reads import Guest, Node
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.metrics.decisions.windows import Window
from pve_steward.pve.metrics.reads import read_zone
from pve_steward.pve.tasks.reads import read_tasks
from pve_steward.units import DAY, one_line, utc
from pve_steward.wire.numbers import Timestamp
from pve_steward.wire.reader import recover_utf8
from pve_steward.wire.secrets import redact_text

HIDDEN_BY_PROXMOX = " -cipassword <hidden>"
MOST_TASKS = 20
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
JOURNAL_LINE = re.compile(
    rf"({'|'.join(MONTHS)}) +(\d\d?) (\d\d):(\d\d):(\d\d) \S+ ([^\s\[]+?)(?:\[\d+\])?: ?(.*)", re.S
)
FIREWALL_LINE = re.compile(rf"\d+ \d+ (\S+) (\d\d)/({'|'.join(MONTHS)})/(\d{{4}}):(\d\d:\d\d:\d\d) ([+-]\d{{4}}) (.*)")
BACKUP_SECTION = re.compile(r"INFO: Starting Backup of VM (\d+)|INFO: Backup job finished|TASK ")
# What differs between packets or logins that are otherwise the same.
INCIDENTAL = re.compile(r"\b(?:SPT|ID|SEQ|ACK|LEN|TTL|WINDOW)=\d+|(?<=\d) port \d+|\b[Ss]ession[ -]\d+")


class Entry(Struct, gc=False):
    time: float | None
    node: str
    source: str
    text: str
    task: str = ""
    count: int = 1
    first: float | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        return self.node, self.source, self.task, INCIDENTAL.sub("", self.text)


@dataclass(frozen=True)
class Query:
    nodes: list[Node]
    guest: Guest | None
    window: Window
    """One that starts at 0 asks for the newest lines, however old."""
    service: str | None
    lines: int
    """The most that is read from one log."""

    def is_from_service(self, entry: Entry) -> bool:
        return not self.service or self.service.lower().removesuffix(".service") == entry.source.lower()

    def names_guest(self, entry: Entry) -> bool:
        """As a word, or in the name of an interface or a disk, but not as part of an address or a time."""
        return not self.guest or bool(
            re.search(rf"(?<![\d.:]){self.guest.vmid}(?!\d|\.\d)|(?<=[a-z]:){self.guest.vmid}\b", entry.text)
        )


def _readable(text: str) -> str:
    """A UPID costs forty tokens, of which a reader needs three."""
    # Our own mask would take the rest of the line, and with it the other settings that were changed.
    masked = HIDDEN_BY_PROXMOX.join(map(redact_text, recover_utf8(text).split(HIDDEN_BY_PROXMOX)))
    short = UPID.sub(lambda found: f"{found[3]} {found[4]}".strip(), masked)
    return one_line(short)


def folded(entries: Iterable[Entry]) -> list[Entry]:
    """Newest first. The newest of like entries stands for them all."""
    newest: dict[tuple[str, ...], Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.time or 0)[::-1]:
        kept = newest.setdefault(entry.identity, entry)
        if kept is not entry:
            kept.count += 1
            kept.first = entry.time
    return list(newest.values())


async def _tail(cluster: Cluster, path: str, params: dict[str, Any], lines: int) -> tuple[list[str], bool]:
    """The last lines of a log that Proxmox pages from its start, and whether older ones were left out."""
    page = await cluster.api.envelope(path, list[LogLine], params | {"limit": lines})
    if (skipped := (page.total or 0) - lines) > 0:
        page = await cluster.api.envelope(path, list[LogLine], params | {"start": skipped, "limit": lines})
    return [line.t for line in page.data], skipped > 0


def _warn_of_cut(cluster: Cluster, query: Query) -> None:
    cluster.warnings.add(f"Only the newest {query.lines} lines of each log were read. For older ones, narrow `when`.")


async def read_journal(cluster: Cluster, query: Query) -> list[Entry]:
    async def newest(node: Node) -> list[Entry]:
        zone, rows = await asyncio.gather(
            read_zone(cluster, node), cluster.api.rows(node.path("journal"), str, {"lastentries": query.lines})
        )
        if len(rows) - 2 >= query.lines:
            _warn_of_cut(cluster, query)
        # The first and the last row are cursors.
        return _journal_entries(node.node, rows[1:-1], zone, time.time())

    async def within(node: Node) -> list[Entry]:
        window, zone = query.window, await read_zone(cluster, node)
        params = {
            name: f"{datetime.fromtimestamp(moment, zone):%Y-%m-%d %H:%M:%S}"
            for name, moment in (("since", window.start), ("until", window.end + 1))
        }

        async def of_unit(unit: str | None) -> list[Entry]:
            rows, is_cut = await _tail(cluster, node.path("syslog"), params | {"service": unit}, query.lines)
            if is_cut:
                _warn_of_cut(cluster, query)
            return _journal_entries(node.node, rows, zone, window.end)

        entries = await of_unit(query.service)
        # The kernel, and programs such as vzdump, log under their name but are no unit.
        return entries if entries or not query.service else list(filter(query.is_from_service, await of_unit(None)))

    answers = await cluster.survey("the journal", query.nodes, within if query.window.start else newest)
    return [entry for _, entries in answers for entry in entries if query.names_guest(entry)]


def _journal_entries(node: str, rows: list[str], zone: tzinfo, latest: float) -> list[Entry]:
    """Lines are in the node's time, without a year. One without a time goes on from the line before."""
    entries: list[Entry] = []
    limit = datetime.fromtimestamp(latest + DAY, zone)
    for row in rows:
        if found := JOURNAL_LINE.fullmatch(row):
            month = MONTHS.index(found[1]) + 1
            day, hour, minute, second = map(int, found.group(2, 3, 4, 5))
            is_last_year = (month, day) > (limit.month, limit.day)
            year = limit.year - 1 if is_last_year else limit.year
            try:
                moment = datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
            except ValueError:
                moment = None  # 29 February of an earlier year
            entries.append(Entry(moment, node, shorten(_readable(found[6]), 60), _readable(found[7])))
        elif row.strip() and not row.startswith(("-- No entries", "-- Journal begins", "no content")):
            before = entries[-1] if entries else Entry(None, node, "", "")
            source = "journal" if row.startswith("-- ") else before.source
            entries.append(Entry(before.time, node, source, _readable(row)))
    return entries


async def read_firewall_log(cluster: Cluster, query: Query) -> list[Entry]:
    window = query.window

    async def read(node: Node) -> list[Entry]:
        # A node filters its own log by the ID in the path, wherever that guest is now.
        owner = (query.guest.kind, query.guest.vmid) if query.guest else ()
        params = {"since": int(window.start), "until": int(window.end) + 1}
        rows, is_cut = await _tail(cluster, node.path(*owner, "firewall", "log"), params, query.lines)
        if is_cut:
            _warn_of_cut(cluster, query)
        return [_firewall_entry(node.node, row) for row in rows if row != "no content"]

    answers = await cluster.survey("the firewall log", query.nodes, read)
    return [entry for _, entries in answers for entry in entries if query.is_from_service(entry)]


def _firewall_entry(node: str, row: str) -> Entry:
    if not (found := FIREWALL_LINE.fullmatch(row)):
        return Entry(None, node, "", _readable(row))
    chain, day, month, year, clock, offset, text = found.groups()
    moment = datetime.fromisoformat(f"{year}-{MONTHS.index(month) + 1:02}-{day}T{clock}{offset}")
    return Entry(moment.timestamp(), node, _readable(chain), _readable(text))


class _Event(Struct):
    time: Timestamp
    node: str = ""
    tag: str = ""
    user: str = ""
    msg: str = ""


async def read_cluster_log(cluster: Cluster, query: Query) -> list[Entry]:
    events, rights = await asyncio.gather(
        cluster.api.rows("/cluster/log", _Event, {"max": query.lines}),
        cluster.warnings.attempt("the token's rights", cluster.rights()),
    )
    if rights and not rights.has("/", "Sys.Syslog"):
        cure = grant_of("Sys.Syslog", "/", cluster.api.principal)
        cluster.warnings.add(f"Without Sys.Syslog on / this token sees only its own entries. To see all: {cure}")
    elif query.window.start and events and (oldest := min(event.time for event in events)) > query.window.start:
        cluster.warnings.add(f"The cluster log only reaches back to {utc(oldest)}. The journal goes further.")
    names = {node.node for node in query.nodes}
    entries = (
        Entry(event.time, event.node, _readable(event.tag), _readable(f"<{event.user}> {event.msg}"))
        for event in reversed(events)
        if event.node in names and query.window.overlaps(event.time, event.time)
    )
    return [entry for entry in entries if query.is_from_service(entry) and query.names_guest(entry)]


async def read_task_logs(cluster: Cluster, query: Query) -> list[Entry]:
    """Lines have no time of their own, so each bears its task's start."""
    window, guest = query.window, query.guest
    names = {node.node for node in query.nodes}

    def is_wanted(task: Task) -> bool:
        may_hold_guest = guest and not task.id and task.type == "vzdump"
        is_in_time = window.overlaps(task.starttime, task.endtime or time.time())
        return is_in_time and task.node in names and bool(not guest or task.vmid == guest.vmid or may_hold_guest)

    async def read(task: Task) -> list[Entry]:
        upid = parse_upid(task.upid)
        subject = f"{task.type} on {task.node}"
        whole = (
            await cluster.warnings.attempt("the log", read_log(cluster.api, upid), subject) if upid else None
        ) or []
        lines = _part_of(guest.vmid, whole) if guest and not task.id else whole
        if len(lines) > query.lines:
            _warn_of_cut(cluster, query)
        source = _readable(f"{task.type} {task.id or ''}")
        return [Entry(task.starttime, task.node, source, _readable(line), task.upid) for line in lines[-query.lines :]]

    listed = await read_tasks(cluster, since=window.start - DAY, until=window.end + 1, task_type=query.service)
    tasks = list(filter(is_wanted, listed))
    chosen = _newest_tasks(tasks, guest)
    if len(chosen) < len(tasks):
        cluster.warnings.add(
            f"Only the newest {len(chosen)} of {len(tasks)} tasks were read. Narrow `when`, or give `service`."
        )
    logs = await asyncio.gather(*map(read, chosen))
    return [entry for log in reversed(logs) for entry in log if entry.text]


def _newest_tasks(tasks: list[Task], guest: Guest | None) -> list[Task]:
    """Any node's backup may hold the guest, but must not crowd out the tasks of nodes where it is known to have run."""
    if guest is None:
        return tasks[:MOST_TASKS]
    homes = {guest.node, *(task.node for task in tasks if task.vmid == guest.vmid)}
    at_home = [task for task in tasks if task.node in homes]
    elsewhere = [task for task in tasks if task.node not in homes]
    return sorted(at_home[:MOST_TASKS] + elsewhere[:MOST_TASKS], key=lambda task: -task.starttime)


def _part_of(vmid: int, lines: list[str]) -> list[str]:
    """What the log of a backup of many guests says of one."""
    part, is_inside = [], False
    for line in lines:
        if found := BACKUP_SECTION.match(line):
            is_inside = found[1] == str(vmid)
        if is_inside or f"Backup of VM {vmid} " in line:
            part.append(line)
    return part
