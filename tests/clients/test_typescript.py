import asyncio
import json
import os

import pytest

from tests.clients.node import BIN, FOLDER, run
from tests.clock import until
from tests.harness import COMMAND, writes
from tests.processes import ENDINGS, STOP_TEN, add_ten_slow_guests, each_was_stopped_once, let_the_job_end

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


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_job_of_ten_steps_is_done_however_a_typescript_host_ends(https, sim, tmp_path, ending):
    add_ten_slow_guests(sim)
    environment = os.environ | (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "operate"}
    words = [BIN / "node", FOLDER / "outlive.js", ending, json.dumps(STOP_TEN), *COMMAND]
    pipe = asyncio.subprocess.PIPE
    host = await asyncio.create_subprocess_exec(*words, env=environment, stdin=pipe, stdout=pipe)
    await until(lambda: len(writes(sim)) == 4)
    failure, _ = await host.communicate(b"now\n")
    assert ("timed out" if ending == "timeout" else "Connection closed") in failure.decode()
    assert len(writes(sim)) == 4
    assert await let_the_job_end(sim, tmp_path / "state") == "done"
    assert each_was_stopped_once(sim)
