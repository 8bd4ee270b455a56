"""The node that we talk to answers, but has lost the rest of the cluster."""

import httpx2
import pytest

from pve_steward.simulator import presets
from tests.harness import writes

BOTH = {"url": ["https://pve1:8006", "https://pve2:8006"]}


class ByHostName(httpx2.AsyncBaseTransport):
    def __init__(self, transport_to):
        self._transport_to = transport_to

    async def handle_async_request(self, request):
        return await self._transport_to(request.url.host).handle_async_request(request)


@pytest.fixture
def sim():
    sim = presets.build("healthy")
    transport = ByHostName(sim.transport)
    sim.transport = lambda: transport
    sim.cut_off.add("pve1")
    return sim


async def test_another_address_that_has_quorum_takes_over(connect, sim):
    report = await (await connect(sim, target=BOTH)).read("check_health")
    found = {row["code"]: row["evidence"] for row in report["findings"]}
    assert "no_quorum" not in found
    assert "pve1" in found["node_down"] and "pve2" not in found["node_down"]


async def test_a_change_is_sent_once_through_the_address_that_has_quorum(connect, sim):
    await (await connect(sim, target=BOTH)).change("power_guests", guests=["wiki"], action="shutdown")
    assert writes(sim) == ["POST /nodes/pve2/lxc/201/status/shutdown"]


async def test_a_token_that_may_not_read_quorum_follows_the_majority(connect, sim):
    sim.add_token("vm@pve!t", "secret", {"/vms": "PVEAuditor"})
    assistant = await connect(sim, target=BOTH | {"token_id": "vm@pve!t", "token_secret": "secret"})
    assert [row["status"] for row in await assistant.rows("list_guests", guests=["db"])] == ["running"]


@pytest.mark.parametrize("addresses", [1, 2])
async def test_without_such_an_address_the_other_nodes_are_not_blamed(connect, sim, addresses):
    sim.nodes["pve2"].online = False
    assistant = await connect(sim, target={"url": BOTH["url"][:addresses]})
    report = await assistant.read("check_health")
    found = {row["code"]: row["evidence"] for row in report["findings"]}
    assert "node_down" not in found and "pve1 is cut off" in found["no_quorum"]
    [warning] = (await assistant.call("list_guests"))["warnings"]
    assert "pve1 is cut off" in warning and "pve2, pve3 is unknown" in warning
    assert "offline" not in str(await assistant.call("describe_cluster")).lower()
    assert "is offline" not in (await assistant.error("power_guests", guests=["wiki"], action="stop"))["message"]
    assert "is unknown" in (await assistant.error("power_node", node="pve3", action="shutdown"))["message"]
