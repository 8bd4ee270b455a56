import json

import pytest

from tests.clients.node import FOLDER, run
from tests.harness import COMMAND, writes

pytestmark = pytest.mark.external


@pytest.mark.parametrize(
    ("client", "version"), [("v1", None), ("v2-handshake", "2025-11-25"), ("v2-modern", "2026-07-28")]
)
async def test_a_typescript_client_reads_and_confirms_a_change_over_stdio(https, sim, tmp_path, client, version):
    environment = (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "operate"}
    printed, _ = await run("node", FOLDER / "confirm.js", client, *COMMAND, cwd=tmp_path, environment=environment)
    seen = json.loads(printed)
    assert (seen["version"], seen["read"]["name"], seen["change"]["status"]) == (version, "web", "done")
    [prompt] = seen["prompts"]
    assert "web (100)" in prompt
    assert writes(sim) == ["POST /nodes/pve1/qemu/100/status/stop"]
    assert sim.guests[100].status == "stopped"
