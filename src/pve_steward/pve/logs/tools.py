"""Reading logs."""

import time
from typing import Annotated, Literal

from pve_steward.errors import StewardError, abridge
from pve_steward.pve.inventory.arguments import GuestRef, NodeName
from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.logs import reads as logs
from pve_steward.pve.logs.reads import Entry, Query, folded
from pve_steward.pve.metrics.decisions.windows import Window
from pve_steward.pve.metrics.reads import typed_window
from pve_steward.toolkit.arguments import about
from pve_steward.toolkit.registry import tool
from pve_steward.toolkit.results import Columns, Listing, Result
from pve_steward.units import DAY

READERS = {
    "journal": logs.read_journal,
    "tasks": logs.read_task_logs,
    "cluster": logs.read_cluster_log,
    "firewall": logs.read_firewall_log,
}
DEFAULT_WINDOWS = {"tasks": "7d", "firewall": "24h"}
SERVICE_WINDOW = "7d"
MARGIN_SECONDS = 1800
LINES_TO_SHOW = 1000
LINES_TO_SEARCH = 10_000
LINE_LENGTH = 400


def _to_the_second(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _repeats(entry: Entry) -> str | None:
    since = "" if entry.first in (None, entry.time) else f" since {_to_the_second(entry.first)}"
    return f"{entry.count}x{since}" if entry.count > 1 else None


COLUMNS: Columns[Entry] = {
    "time": lambda entry: _to_the_second(entry.time),
    "node": lambda entry: entry.node,
    "source": lambda entry: entry.source,
    "text": lambda entry: abridge(entry.text, LINE_LENGTH),
    "repeats": _repeats,
}


class Searched(Result):
    window: str | None = None


@tool("cluster", "Read logs", columns=COLUMNS, head=Searched, wide=True)
async def read_logs(
    cluster: Cluster,
    *,
    source: Annotated[Literal["journal", "tasks", "cluster", "firewall"], about("Default journal")] = "journal",
    node: NodeName | None = None,
    guest: GuestRef | None = None,
    when: Annotated[str, about("2h, 3am, yesterday, ISO time, or A..B; default newest")] | None = None,
    service: Annotated[str, about("Unit, kernel, or task type", max_length=128)] | None = None,
    text: Annotated[str, about("Contains, any case; a|b for either", max_length=200)] | None = None,
) -> Listing[Entry]:
    """Search logs on all nodes, newest first, repeats folded. For one task's log use get_job."""
    if cluster.scope.hides_guests and source != "tasks" and not (source == "firewall" and guest):
        raise StewardError(
            "out_of_scope",
            f"Refused: the {source} log may tell of guests outside your scope.",
            "Use source=tasks, or source=firewall with `guest`.",
            "no",
        )
    service = (service or "").strip() or None
    when = when or DEFAULT_WINDOWS.get(source) or (SERVICE_WINDOW if service else None)
    # A node's clock may be ahead of ours.
    window = await typed_window(cluster, when, MARGIN_SECONDS) if when else Window(0, time.time() + DAY)
    inventory = await cluster.inventory()
    found = await cluster.guest(guest) if guest else None
    # What was logged of a guest stays on the nodes where it ran before.
    nodes = [inventory.node(node)] if node else inventory.nodes
    words = [word.strip().lower() for word in (text or "").split("|") if word.strip()]
    query = Query(nodes, found, window, service, LINES_TO_SEARCH if words or found or service else LINES_TO_SHOW)
    entries = folded(
        entry
        for entry in await READERS[source](cluster, query)
        if not words or any(word in f"{entry.source}: {entry.text}".lower() for word in words)
    )
    unneeded = {"node": len(nodes) == 1, "repeats": all(entry.count == 1 for entry in entries)}
    shown = [name for name in COLUMNS if not unneeded.get(name)]
    return Listing(
        entries, COLUMNS, lambda entry: entry.identity, shown, Searched(window=str(window) if when else None)
    )
