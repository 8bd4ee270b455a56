"""The page on the user's own machine, as a browser and a host see it. No real browser is opened."""

import asyncio
import json
import os
import shlex
import sys
from contextlib import AsyncExitStack

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from pve_steward.server.page.local import POLL_SECONDS, LocalPages
from pve_steward.simulator import Fault
from tests.clock import skip, until
from tests.harness import COMMAND, Person, writes
from tests.processes import kill_workers, workers_of

DELETE = {"guests": ["build"]}


class Tab:
    def __init__(self, http, link):
        self.http = http
        self.page, _, self.secret = link.partition("#")
        self.origin = self.page.removesuffix("/approve")

    async def send(self, method, path, **headers):
        return await self.http.request(
            method, self.origin + path, headers={"Authorization": f"Bearer {self.secret}", **headers}
        )

    async def load(self):
        self.secret = (await self.send("POST", "/sign-in")).json()["secret"]
        [plan] = (await self.send("GET", "/approvals")).json()["plans"]
        self.path = f"/approvals/{plan['plan_id']}"
        return plan

    async def press(self, decision):
        await self.load()
        assert (await self.send("POST", f"{self.path}/{decision}")).is_success


@pytest.fixture
async def desktop(connect, sim, tmp_path, monkeypatch):
    """`await desktop.server()` gives an Assistant whose pages land in `desktop.tabs()`."""
    opened = tmp_path / "opened"
    opened.touch()
    monkeypatch.setenv("BROWSER", shlex.join(["sh", "-c", f'echo "$0" >> {opened}']))

    class Desktop:
        async def server(self, approval="auto", **options):
            assistant = await connect(sim, approval=approval, **options)
            assistant.toolbox.jobs.decisions.pages = pages = LocalPages(assistant.toolbox)
            stack.push_async_callback(pages.close)
            return assistant

        def tabs(self):
            return [self.tab(link) for link in opened.read_text().split()]

        def tab(self, link):
            return Tab(http, link)

    async with AsyncExitStack() as stack, httpx2.AsyncClient(trust_env=False, verify=False) as http:
        yield Desktop()


async def test_a_yes_starts_the_job_and_apply_plan_returns_it(desktop, sim, tmp_path):
    assistant = await desktop.server()
    plan = await assistant.call("delete_guests", **DELETE)
    assert "browser" in plan["next"]
    [tab] = desktop.tabs()
    secrets = [tab.secret]
    await tab.press("start")
    await until(lambda: 102 not in sim.guests)
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"
    assert (await tab.send("GET", tab.path)).json()["steps"] == [{"status": "done", "detail": ""}]
    assert len(writes(sim)) == 1
    kept = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert not [s for s in (*secrets, tab.secret) for text in (*kept, json.dumps(plan).encode()) if s.encode() in text]


@pytest.mark.parametrize(("decision", "status"), [("start", "done"), ("decline", "declined")])
async def test_apply_plan_waits_for_the_page_and_opens_no_second_tab(desktop, sim, decision, status):
    plan = await (await desktop.server()).call("delete_guests", **DELETE)
    other = await desktop.server()
    assert "browser" in (await other.call("apply_plan", plan_id=plan["plan_id"], wait_seconds=0))["next"]
    applying = asyncio.create_task(other.call("apply_plan", plan_id=plan["plan_id"]))
    await skip(10)
    [tab] = desktop.tabs()
    await tab.press(decision)
    assert (await applying)["status"] == status
    assert len(writes(sim)) == (status == "done")


async def test_a_tab_that_slept_through_a_long_job_still_follows_it(desktop, sim):
    sim.faults.append(Fault(method="DELETE", task_seconds=200))
    await (await desktop.server()).call("delete_guests", **DELETE)
    [tab] = desktop.tabs()
    await tab.press("start")
    await until(lambda: writes(sim))
    await skip(100)
    await asyncio.sleep(2 * POLL_SECONDS)
    assert (await tab.send("GET", tab.path)).json().get("status") == "running"


async def test_a_yes_that_no_process_took_up_ends_the_page(desktop):
    assistant = await desktop.server()
    plan = await assistant.call("delete_guests", **DELETE)
    [tab] = desktop.tabs()
    await tab.load()
    records = assistant.toolbox.records
    records.move_plan(records.plan(plan["plan_id"]), "released")
    assert (await tab.send("GET", tab.path)).json()["status"] == "expired"


async def test_a_dry_run_and_a_phrase_open_nothing(desktop):
    await (await desktop.server()).call("delete_guests", **DELETE, dry_run=True)
    assert "confirm" in await (await desktop.server("phrase")).call("delete_guests", **DELETE)
    assert not desktop.tabs()


@pytest.mark.parametrize("browser", ["", "false", "no-such-program"])
async def test_without_a_browser_the_answer_names_only_the_terminal(desktop, monkeypatch, browser):
    monkeypatch.setenv("BROWSER", browser)
    monkeypatch.setenv("SSH_CONNECTION", "made up")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assistant = await desktop.server()
    plan = await assistant.call("delete_guests", **DELETE)
    for answer in (plan, await assistant.call("apply_plan", plan_id=plan["plan_id"])):
        assert answer["next"].startswith("Ask the user to run `pve-steward approve")


async def test_a_model_that_keeps_calling_opens_only_three_tabs(desktop):
    servers = [await desktop.server(), await desktop.server()]
    answers = [await server.call("delete_guests", **DELETE) for server in servers * 3]
    assert ["browser" in answer["next"] for answer in answers] == [True] * 3 + [False] * 3
    assert len(desktop.tabs()) == 3


async def test_a_prompt_that_the_host_dismisses_leads_to_the_page(desktop):
    plan = await (await desktop.server(person=Person(None))).call("delete_guests", **DELETE)
    assert "browser" in plan["next"] and len(desktop.tabs()) == 1


async def test_the_link_works_once_and_only_from_its_own_page(desktop, sim):
    assistant = await desktop.server()
    first, second = [await assistant.call("delete_guests", **DELETE) for _ in range(2)]
    [tab, _], [late, _] = desktop.tabs(), desktop.tabs()
    start = f"/approvals/{first['plan_id']}/start"
    assert (await tab.send("POST", start)).status_code == 401
    await tab.load()
    assert [(await late.send("POST", path)).status_code for path in ("/sign-in", start)] == [401, 401]
    assert (await tab.send("POST", start, Origin="http://127.0.0.1:1")).status_code == 403
    assert (await tab.send("POST", start, Host="rebound.invalid")).status_code == 421
    assert (await tab.send("GET", start)).status_code == 404
    assert (await tab.send("POST", f"/approvals/{second['plan_id']}/start")).status_code == 404
    headers = (await tab.http.get(tab.page)).headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert (headers["referrer-policy"], headers["cache-control"]) == ("no-referrer", "no-store")
    await skip(3600)
    assert not (await tab.send("POST", start)).is_success
    assert not writes(sim)


@pytest.mark.parametrize("era", ["legacy", "auto"])
async def test_a_host_gets_the_link_to_a_long_plan_and_accepting_it_approves_nothing(desktop, sim, monkeypatch, era):
    monkeypatch.setattr("pve_steward.gate.showing.PROMPT_CHARACTERS", 10)
    links = []

    async def host(context, params):
        links.append(params.url)
        return ElicitResult(action="accept", content={"approve": "Yes"})

    assistant = await desktop.server(person=host, era=era)
    plan = await assistant.call("delete_guests", **DELETE, wait_seconds=0.1)
    assert (plan["status"], desktop.tabs(), writes(sim)) == ("needs_confirmation", [], [])
    await desktop.tab(links[0]).press("start")
    assert (await assistant.call("apply_plan", plan_id=plan["plan_id"]))["status"] == "done"


async def test_under_operator_approval_the_host_never_gets_the_link(desktop):
    person = Person(True)
    await (await desktop.server("operator", person=person)).call("delete_guests", **DELETE)
    assert (person.prompts, len(desktop.tabs())) == ([], 1)


@pytest.mark.external
@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker in /proc")
async def test_the_page_and_the_plans_secret_outlive_the_server(desktop, https, sim, tmp_path):
    """The plan is made with the page turned off. So one worker holds its secret, and another serves its page."""
    settings = {"PVE_STEWARD_ACCESS": "full", "PVE_STEWARD_APPROVAL": "operator", "PVE_STEWARD_CONFIRM": "safe"}
    environment = os.environ | (await https(sim)).environment | settings

    async def call(page, tool, **arguments):
        own = environment | {"PVE_STEWARD_APPROVAL_PAGE": page}
        async with Client(StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=own)) as client:
            return (await client.call_tool(tool, arguments)).structured_content

    try:
        plan = await call("false", "create_guest", name="new", image="debian-13-standard", password="made-up-word")
        assert (plan["status"], desktop.tabs()) == ("needs_confirmation", [])
        await call("true", "apply_plan", plan_id=plan["plan_id"], wait_seconds=0)
        [tab] = desktop.tabs()
        assert "made-up-word" not in json.dumps(await tab.load())
        assert (await tab.send("POST", f"{tab.path}/start")).is_success
        while (status := (await tab.send("GET", tab.path)).json()["status"]) == "running":
            await asyncio.sleep(0.05)
        assert status == "done"
        assert next(sent.params["password"] for sent in sim.requests if sent.method == "POST") == "made-up-word"
        await until(lambda: not workers_of(tmp_path / "state"))
    finally:
        kill_workers(tmp_path / "state")
