"""What we add to the requests that a question needs."""

import asyncio
import ssl
from functools import partial

import httpx2
import msgspec

from pve_steward.simulator import Simulator, presets
from pve_steward.simulator.wire import Received

from .. import jobs
from ..client import Client, connect
from ..cluster import LATENCY, SIZES, Cluster, simulated
from ..options import Options
from ..race import ask_steward
from ..report import Report, ms
from ..servers import STEWARD
from ..timing import Work, medians, seconds

FACTOR, ALLOWANCE = 1.25, 0.005
BARE_CONNECTIONS = 64
PROFILE_ROUNDS = 5
ADDED_LATENCY = 0.2


async def measure(report: Report, options: Options) -> None:
    rows, missed = [], []
    for size in options.sizes:
        with simulated(SIZES[size]) as cluster, STEWARD.launch(cluster) as launch:
            cluster.ask(jobs.prepare)
            async with connect(launch) as client, _bare_client(cluster) as http:
                for job in options.questions:
                    ask = partial(ask_steward, job, client, cluster)
                    requests, ours, bare = await _compare(ask, cluster, http)
                    limit = FACTOR * bare + ALLOWANCE
                    cpu, trips = await _cpu_seconds(ask, client), await _round_trips(ask, cluster, ours)
                    rows.append((job.name, size, requests, trips, ms(cpu), ms(ours), ms(bare), ms(limit)))
                    missed += [f"{job.name} on {size}"] * (ours > limit)
    measured = f"{len(rows) - len(missed)} of {len(rows)} questions are within it"
    report.goal("a cold read", f"≤ {FACTOR} times a bare script + {ms(ALLOWANCE)} ms", measured, not missed)
    report.table(
        "Against a bare script",
        "The script sends the same requests at once, even those that we can only know from an earlier answer, and "
        "decodes them. Our cache is off. Connections are open for both. Round trips are those that we wait for one "
        "after another, found by slowing every request.",
        ("Question", "Size", "Requests", "Round trips", "Our CPU, ms", "Our ms", "Bare ms", "Limit"),
        rows,
    )


async def _compare(ask: Work, cluster: Cluster, http: httpx2.AsyncClient) -> tuple[int, float, float]:
    cluster.take_requests()
    await ask()
    requests = cluster.take_requests()
    replay = partial(_replay, http, requests)
    await replay()
    ours, bare = await medians(ask, replay, rounds=9, within=1.5)
    return len(requests), ours, bare


async def _cpu_seconds(ask: Work, client: Client) -> float:
    before = client.cpu_seconds()
    for _ in range(PROFILE_ROUNDS):
        await ask()
    return (client.cpu_seconds() - before) / PROFILE_ROUNDS


async def _round_trips(ask: Work, cluster: Cluster, usual: float) -> int:
    cluster.ask(_set_latency, LATENCY + ADDED_LATENCY)
    slowed = await seconds(ask)
    cluster.ask(_set_latency, LATENCY)
    return round((slowed - usual) / ADDED_LATENCY)


def _set_latency(sim: Simulator, latency: float) -> None:
    sim.latency = latency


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
