"""The few nodes, guests, storages and tasks that the read checks ask about, so that a large cluster costs no more."""

from pve_steward.pve.inventory.reads import Guest, Node, Storage
from pve_steward.pve.selftest.marks import mark_in
from pve_steward.pve.selftest.raw import Raw
from pve_steward.selftest.run import Run, Skip
from pve_steward.wire.numbers import whole
from pve_steward.wire.reader import Json

GUESTS = 8


def live_node(raw: Raw) -> Node:
    for node in raw.scoped.visible.nodes:
        if node.status == "online":
            return node
    raise Skip("no node that `allow` leaves is online")


async def some_guests(run: Run, raw: Raw) -> list[Guest]:
    """Spread over all IDs. A locked guest may be on its way to another node, and a marked one is about to go."""
    inventory = await run.view().inventory()
    online = {node.node for node in inventory.nodes if node.status == "online"}
    guests = [guest for guest in inventory.guests if guest.node in online and not (guest.lock or mark_in(guest.name))]
    # One that is newer than this test may be newer than the tools' cache too.
    guests = [guest for guest in guests if guest.vmid in raw.scoped.whole.by_id]
    if not guests:
        raise Skip("the token and `allow` show no guest")
    return guests[:: max(len(guests) // GUESTS, 1)][:GUESTS]


def smallest_storage(raw: Raw, *contents: str) -> Storage:
    """Its listing is the cheapest. One that is empty or takes other content too may have nothing to compare."""
    storages = [
        storage
        for storage in raw.scoped.visible.distinct_storages
        if storage.is_available and any(map(storage.holds, contents))
    ]
    if not storages:
        raise Skip(f"the token and `allow` show no storage that holds {', '.join(contents)}")

    def rank(storage: Storage) -> tuple[float, ...]:
        is_mixed = not set(storage.content.split(",")) <= set(contents)
        return not storage.disk, storage.plugintype == "pbs", is_mixed, not storage.shared, storage.disk or 0

    return min(storages, key=rank)


async def ended_task(raw: Raw) -> Json:
    """The newest. One that has no end time was cut off, and its log may be empty."""
    for node in (node for node in raw.scoped.visible.nodes if node.status == "online"):
        tasks: list[Json] = await raw.get(node.path("tasks"), limit=50)
        for task in sorted(tasks, key=lambda task: -task["starttime"]):
            if task.get("endtime") and raw.scoped.allows_id(whole(task.get("id"))):
                return task
    raise Skip("the token and `allow` show no task that has ended")
