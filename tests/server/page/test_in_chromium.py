"""The page in Chromium, against real servers. Screenshots land in each test's temporary directory."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.clock import until
from tests.harness import COMMAND, writes
from tests.processes import kill_workers, workers_of
from tests.server.http.conftest import serve  # noqa: F401
from tests.server.http.site import key_of

pytestmark = pytest.mark.external

HERE = Path(__file__).parent
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def person(tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    if not (HERE / "node_modules").exists():
        subprocess.run(["npm", "install", "--no-package-lock", "--no-audit"], cwd=HERE, check=True)

    async def person(url, press, theme, width, key=None):
        where = {"chromium": chromium, "directory": str(tmp_path), "url": url, "key": key}
        job = json.dumps(where | {"press": press, "theme": theme, "width": width})
        options = {"cwd": HERE, "input": job, "capture_output": True, "text": True, "timeout": 100}
        run = await asyncio.to_thread(subprocess.run, ["node", "person.js"], **options)
        assert run.returncode == 0, run.stderr
        seen = json.loads(run.stdout)
        assert (seen["errors"], seen["overflows"], seen["images"]) == ([], False, 0)
        assert seen["postsAheadOfTime"] == []
        assert set(seen["postsWhileTyping"]) <= {"sign-in"}
        assert seen["background"] == {"light": "rgb(255, 255, 255)", "dark": "rgb(23, 25, 29)"}[theme]
        return seen

    yield person
    kill_workers(tmp_path / "state")


@pytest.mark.timeout(300)
async def test_a_person_decides_on_deletions_and_the_model_cannot(person, https, sim, tmp_path):
    sim.add_guest(300, MARKUP)
    sim.task_seconds = 1
    opened, log, received = tmp_path / "opened", tmp_path / "stderr", []
    browser = shlex.join(["sh", "-c", f'echo "$0" >> {opened}'])
    environment = os.environ | (await https(sim)).environment | {"PVE_STEWARD_ACCESS": "full", "BROWSER": browser}
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve"], env=environment)

    async def note(*progress):
        received.append(repr(progress))

    async def call(tool, **arguments):
        """Each call has a server of its own, which has ended before anyone looks at the page."""
        with log.open("a") as errors:
            async with Client(stdio_client(server, errors)) as client:
                result = await client.call_tool(tool, arguments, progress_callback=note)
                received.append(result.model_dump_json())
                if tool == "get_job":
                    for resource in (await client.list_resources()).resources:
                        received.append((await client.read_resource(resource.uri)).model_dump_json())
        return json.loads(result.content[0].text)

    wanted = await call("delete_guests", guests=["web"], stop=True)
    unwanted = await call("delete_guests", guests=["300"], stop=True)
    links = opened.read_text().split()
    await call("get_job", job_id=wanted["plan_id"])
    tried = await call("apply_plan", plan_id=wanted["plan_id"], confirm=wanted["summary"], wait_seconds=0.1)
    assert (tried["status"], writes(sim), len(opened.read_text().split())) == ("needs_confirmation", [], 2)

    approved = await person(links[0], "Approve", "light", 900)
    assert "DELETE /nodes/pve1/qemu/100" in approved["text"] and "#" not in approved["address"]
    assert approved["outcome"].startswith("Done") and 100 not in sim.guests
    assert (await call("apply_plan", plan_id=wanted["plan_id"]))["status"] == "done"

    declined = await person(links[1], "Decline", "dark", 360)
    assert MARKUP in declined["text"] and declined["outcome"].startswith("Declined")
    assert (await call("apply_plan", plan_id=unwanted["plan_id"]))["error"]["code"] == "plan_declined"
    assert 300 in sim.guests and len(writes(sim)) == 2

    await until(lambda: not workers_of(tmp_path / "state"))
    kept = [path.read_text(errors="replace") for path in (tmp_path / "state").rglob("*") if path.is_file()]
    everything = "\n".join([*received, log.read_text(), *kept])
    assert not [part for link in links for part in link.split("#") if part in everything]


async def test_an_approver_signs_in_to_a_shared_server(person, serve, sim):  # noqa: F811
    site = await serve(sim, {"ann": {"access": "full"}, "bob": {"approver": True}}, approval="operator")
    for vmid in range(300, 311):
        sim.add_guest(vmid)
    sim.task_seconds = 0.5
    await site.post("ann", "/api/power_guests", guests=["300-310"], action="stop")
    seen = await person(f"{site.url}/approve", "Approve", "dark", 900, key=key_of("bob"))
    assert "key:ann" in seen["text"] and seen["outcome"].startswith("Done")
    assert len(writes(sim)) == 11
