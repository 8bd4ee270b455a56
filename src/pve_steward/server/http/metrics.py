"""`/metrics`, in Prometheus's text format. A scrape shows no more than its caller's tools would."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.responses import Response

from pve_steward.config.settings import Allow
from pve_steward.errors import StewardError
from pve_steward.gate.callers import Caller
from pve_steward.gate.records import JobStatus
from pve_steward.pve.backups.reads.backups import read_backups
from pve_steward.pve.inventory.view import Cluster
from pve_steward.toolkit.toolbox import Toolbox
from pve_steward.toolkit.turns import Turns

BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60)
SCRAPE_SECONDS = 8
"""Prometheus gives up after ten."""
LISTING_SECONDS = 6


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"pve_steward_{name}", meaning, labels=labels)


class Metrics:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._turns = Turns()
        self._calls = Counter("pve_steward_calls", "Tool calls", ["tool", "outcome"], registry=None)
        self._seconds = Histogram("pve_steward_call_seconds", "Their length", ["tool"], registry=None, buckets=BUCKETS)
        toolbox.observers.append(self._observe)

    async def scrape(self, caller: Caller) -> Response:
        toolbox, offer = self._toolbox, self._toolbox.offer(caller)
        scrape = _ClusterScrape(storages="list_storage" in offer.usable, backups="list_backups" in offer.usable)

        async def add(target: str) -> None:
            async with self._turns.take(caller.name, target):
                cluster = toolbox.targets.view(target, caller)
                assert isinstance(cluster, Cluster)
                await scrape.add(cluster)

        await asyncio.gather(*map(add, offer.targets))
        # The server's own figures count every caller's work on every cluster.
        sees_all = len(offer.targets) == len(toolbox.settings.targets) and caller.grant.allow == Allow()
        families = [*scrape.families, *(self._of_server() if sees_all else ())]
        return Response(generate_latest(_Collected(families)), 200, {"Cache-Control": "no-store"}, CONTENT_TYPE_LATEST)

    def _observe(self, tool: str, outcome: str, seconds: float) -> None:
        self._calls.labels(tool, outcome).inc()
        self._seconds.labels(tool).observe(seconds)

    def _of_server(self) -> Iterator[Metric]:
        toolbox = self._toolbox
        for family in (*self._calls.collect(), *self._seconds.collect()):
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        labels = ["target", "method", "status"]
        requests = CounterMetricFamily("pve_steward_proxmox_requests", "Requests sent to Proxmox", labels=labels)
        for target, counts in (
            (name, each.connection.request_counts) for name, each in toolbox.targets.by_name.items()
        ):
            for (method, status), count in counts.items():
                requests.add_metric([target, method, status], count)
        yield requests
        jobs = _gauge("jobs", "Jobs in the store", "status")
        stored = toolbox.records.job_counts() if toolbox.store.path.exists() else {}
        for status in get_args(JobStatus):
            jobs.add_metric([status], stored.get(status, 0))
        yield jobs


class _ClusterScrape:
    """What could not be read has no sample: unknown is not zero."""

    def __init__(self, *, storages: bool, backups: bool) -> None:
        self._with_storages, self._with_backups = storages, backups
        self._up = _gauge("cluster_up", "Whether the cluster answered", "target")
        self._warnings = _gauge("scrape_warnings", "Things that this scrape could not see", "target")
        self._used = _gauge("storage_used_bytes", "A shared storage has no node", "target", "storage", "node")
        self._size = _gauge("storage_size_bytes", "A shared storage has no node", "target", "storage", "node")
        self._age = _gauge("backup_age_seconds", "Of the newest; +Inf if there is none", "target", "vmid", "name")
        self.families = [self._up, self._warnings, self._used, self._size, self._age]

    async def add(self, cluster: Cluster) -> None:
        is_up = False
        try:
            async with asyncio.timeout(SCRAPE_SECONDS):
                await cluster.inventory()
                is_up = True
                if self._with_storages:
                    await self._add_storages(cluster)
                if self._with_backups:
                    await self._add_backups(cluster)
        except (StewardError, TimeoutError):
            cluster.warnings.add("The scrape ended early.")
        self._up.add_metric([cluster.name], is_up)
        self._warnings.add_metric([cluster.name], len(cluster.warnings.first))

    async def _add_storages(self, cluster: Cluster) -> None:
        for storage in (await cluster.inventory()).distinct_storages:
            if storage.is_available and storage.disk is not None and storage.maxdisk:
                labels = [cluster.name, storage.storage, "" if storage.shared else storage.node]
                self._used.add_metric(labels, storage.disk)
                self._size.add_metric(labels, storage.maxdisk)

    async def _add_backups(self, cluster: Cluster) -> None:
        backups = await read_backups(cluster, seconds=LISTING_SECONDS, dates_suffice=True)
        for guest in (await cluster.inventory()).guests:
            newest = backups.newest(guest.vmid)
            if newest or backups.complete:
                age = time.time() - newest.ctime if newest else math.inf
                self._age.add_metric([cluster.name, str(guest.vmid), guest.name or ""], age)
