"""What we add to the requests that a question needs."""

import asyncio
import ssl
from functools import partial

import httpx2
import msgspec

from pve_steward.simulator import presets
from pve_steward.simulator.wire import Received

from .. import jobs
from ..client import Client, connect
from ..cluster import SIZES, Cluster, simulated
from ..options import Options
from ..race import ask_steward
from ..report import Report, ms
from ..servers import STEWARD
from ..timing import medians

FACTOR, ALLOWANCE = 1.25, 0.005
BARE_CONNECTIONS = 64


async def measure(report: Report, options: Options) -> None:
    rows, missed = [], []
    for size in options.sizes:
        with simulated(SIZES[size]) as cluster, STEWARD.launch(cluster) as launch:
            cluster.ask(jobs.prepare)
            async with connect(launch) as client, _bare_client(cluster) as http:
                for job in options.questions:
                    requests, ours, bare = await _compare(job, client, cluster, http)
                    limit = FACTOR * bare + ALLOWANCE
                    rows.append((job.name, size, requests, ms(ours), ms(bare), ms(limit), f"{ours / bare:.2f}"))
                    missed += [f"{job.name} on {size}"] * (ours > limit)
    measured = f"{len(rows) - len(missed)} of {len(rows)} questions are within it"
    report.goal("a cold read", f"≤ {FACTOR} times a bare script + {ms(ALLOWANCE)} ms", measured, not missed)
    report.table(
        "Against a bare script",
        "The script sends the same requests at once, even those that we can only know from an earlier answer, and "
        "decodes them. Our cache is off. Connections are open for both.",
        ("Question", "Size", "Requests", "Our ms", "Bare ms", "Limit", "Ratio"),
        rows,
    )


async def _compare(
    job: jobs.Job, client: Client, cluster: Cluster, http: httpx2.AsyncClient
) -> tuple[int, float, float]:
    ask = partial(ask_steward, job, client, cluster)
    cluster.take_requests()
    await ask()
    requests = cluster.take_requests()
    replay = partial(_replay, http, requests)
    await replay()
    ours, bare = await medians(ask, replay, rounds=9, within=1.5)
    return len(requests), ours, bare


def _bare_client(cluster: Cluster) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        base_url=f"{cluster.served.url}/api2/json",
        headers={"Authorization": f"PVEAPIToken={presets.TOKEN_ID}={presets.TOKEN_SECRET}"},
        verify=ssl.create_default_context(cafile=cluster.served.ca_file),
        limits=httpx2.Limits(max_keepalive_connections=BARE_CONNECTIONS, keepalive_expiry=4),
        timeout=60,
        trust_env=False,
    )


async def _replay(http: httpx2.AsyncClient, requests: list[Received]) -> None:
    slots = asyncio.Semaphore(BARE_CONNECTIONS)

    async def send(request: Received) -> None:
        async with slots:
            response = await http.request(request.method, request.path, params=request.params)
        if response.status_code != request.status:
            raise RuntimeError(
                f"{request.path} was answered {request.status}, but {response.status_code} when replayed"
            )
        if response.is_success:
            msgspec.json.decode(response.content)

    await asyncio.gather(*map(send, requests))
