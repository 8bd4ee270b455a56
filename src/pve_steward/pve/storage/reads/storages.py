"""Storages: which ones a question means, and how fast they fill."""

import statistics
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct

from pve_steward.errors import StewardError, invalid, some
from pve_steward.pve.inventory.reads import Inventory, Storage
from pve_steward.pve.inventory.view import SURVEY_SECONDS, Cluster
from pve_steward.units import DAY
from pve_steward.wire.failures import ProxmoxError
from pve_steward.wire.numbers import Amount, Timestamp

T = TypeVar("T")

MIN_HISTORY_SECONDS = DAY
MAX_FORECAST_DAYS = 3650


class Growth(NamedTuple):
    bytes_per_day: float
    window_days: float
    """How much history this rests on: about a week, or less for a new storage."""
    days_until_full: float | None
    """None if it does not grow, or not enough to fill within ten years."""


class _Sample(Struct, gc=False):
    time: Timestamp
    used: Amount | None = None
    total: Amount | None = None


def storages_holding(inventory: Inventory, content: str | None, name: str | None, node: str | None) -> list[Storage]:
    """Distinct storages, narrowed by whichever of content, name and node is given."""
    if name:
        storages = inventory.storages_named(name, node)
    elif node:
        storages = [row for row in inventory.storages if row.node == inventory.node(node).node]
    else:
        storages = inventory.distinct_storages
    holding = [storage for storage in storages if content is None or storage.holds(content)]
    if name and not holding:
        others = sorted({row.storage for row in storages_holding(inventory, content, None, node)})
        raise invalid(f"{storages[0].storage} is not set up to hold {content}.", f"Use {some(others) or 'another'}.")
    return holding


async def through_any_node(inventory: Inventory, storage: Storage, read: Callable[[Storage], Awaitable[T]]) -> T:
    """A node that died or lost a mount seconds ago still looks fine, so shared storage gets a second chance."""
    try:
        return await read(storage)
    except StewardError as error:
        others = (row for row in inventory.storages if row.storage == storage.storage and row.node != storage.node)
        other = next((row for row in others if row.shared and row.is_available), None)
        hung_earlier = error.code == "timeout" and isinstance(error, ProxmoxError) and not error.may_have_acted
        if other is None or not (hung_earlier or error.code in ("node_unreachable", "storage_unavailable")):
            raise
        return await read(other)


def unreadable(cluster: Cluster, storage: Storage) -> StewardError:
    """After a survey that missed this storage, whose warning holds the cause."""
    cause = next(iter(cluster.warnings.failed_reads), "")
    message = f"What {storage.label} holds is unknown. {cause}".strip()
    return StewardError("storage_unavailable", message, "Check that storage and its node, then try again.", "later")


def configured(by_storage: Mapping[str, T], storage: Storage) -> T | None:
    """A storage's `retention` or `purpose`. As elsewhere, a name in another case is the same name."""
    alike = (value for name, value in by_storage.items() if name.strip().lower() == storage.storage.lower())
    return by_storage.get(storage.storage, next(alike, None))


async def read_growth(
    cluster: Cluster, storages: Sequence[Storage], seconds: float = SURVEY_SECONDS
) -> dict[str, Growth]:
    """By `Storage.label`, with one request for each. A storage with less than a day of history is left out."""

    async def read(storage: Storage) -> Growth | None:
        params = {"timeframe": "week", "cf": "AVERAGE"}
        return _growth(await cluster.api.rows(storage.path("rrddata"), _Sample, params), storage)

    found = await cluster.survey("the usage history", [each for each in storages if each.maxdisk], read, seconds)
    return {storage.label: growth for storage, growth in found if growth}


def _growth(samples: list[_Sample], storage: Storage) -> Growth | None:
    """A line fitted through the week, since nightly backups and pruning make any two points misleading."""
    used = {sample.time: sample.used for sample in samples if sample.used is not None and sample.total}
    window = max(used) - min(used) if used else 0
    if window < MIN_HISTORY_SECONDS:
        return None
    rate = statistics.linear_regression(list(used), list(used.values())).slope * DAY
    free = max((storage.maxdisk or 0) - (storage.disk or 0), 0)
    return Growth(rate, window / DAY, free / rate if rate > 1 and free < rate * MAX_FORECAST_DAYS else None)
