"""One cluster, one store, several servers, and a run of random changes."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from random import Random

import httpx2
from mcp import Client

from pve_steward.server.assembly import build_toolbox
from pve_steward.server.http.addresses import Addresses
from pve_steward.server.http.app import App
from pve_steward.server.http.auth import Authenticator
from pve_steward.server.mcp_server import build_server
from pve_steward.simulator import presets
from tests.campaign import scripts, trouble  # noqa: F401 (importing `scripts` adds its operations)
from tests.campaign.administrator import Administrator
from tests.campaign.approver import Approver, lines_of
from tests.campaign.harms import Picture
from tests.campaign.operations import PASSWORD, Operation, backups, random_operation
from tests.campaign.second_witness import SecondWitness
from tests.campaign.witness import Witness
from tests.clock import skip
from tests.harness import settings_for

LOGIN = {"token_id": None, "token_secret": None, "user": "keeper@pve", "password": "made-up-login-password"}
KEY, APPROVER_KEY = "made-up-key-for-the-campaign", "made-up-key-for-the-approver"
HIDDEN, PROTECTED = {107, 207}, {100, 101, 200}
SCOPE = {"allow": {"guests": ["*", "-107", "-207"]}, "protect": {"guests": ["web", "101", "dn*"]}}
COMMANDS = [{"guests": ["*"], "allow": [["echo", "*"]]}]


@dataclass
class Job:
    id: str
    interface: str
    operation: Operation
    first_asked: Picture
    wants_retry: bool

    def control(self, action):
        arguments = {"job_id": self.id, "action": action}
        return replace(self.operation, tool="control_job", arguments=arguments, holds=lambda _: True)


class Episode(AsyncExitStack):
    def __init__(self, seed, folder):
        super().__init__()
        self.random, self.folder = Random(seed), folder
        self.counts = Counter()
        self.sim = presets.build("demo", version=self.random.choice([8, 9]), task_seconds=0.002)
        self.sim.add_user(LOGIN["user"], LOGIN["password"])
        scoped = self.random.random() < 0.6
        self.target = (SCOPE if scoped else {}) | (LOGIN if self.random.random() < 0.3 else {})
        self.approval = self.random.choice(["auto", "phrase", "operator"])
        self.confirm = self.random.choice(["safe", "disruptive"])
        guarded = (HIDDEN, PROTECTED) if scoped else (set(), set())
        secrets = [PASSWORD, LOGIN["password"], presets.TOKEN_SECRET, KEY, APPROVER_KEY]
        self.witness = Witness(self.sim, folder / "state", *guarded, secrets)
        self.callback(self.witness.close)
        self.second_witness = SecondWitness(self.sim)
        self.witness.before_write = self.second_witness.look
        self.administrator = Administrator(self.sim, self.random, *guarded)
        self.person = Approver()
        self.approver_http = None
        self.toolboxes = []
        self.jobs = []

    def new_toolbox(self, **target):
        lab = self.target | {"timeout": 1, "commands": COMMANDS} | target
        clients = {"ann": {"key": KEY, "access": "full"}, "bob": {"key": APPROVER_KEY, "approver": True}}
        settings = settings_for(
            self.folder / "state", {"lab": lab}, confirm=self.confirm, approval=self.approval, clients=clients
        )
        self.toolboxes.append(build_toolbox(settings, {"lab": self.sim.transport()}))
        self.push_async_callback(self.toolboxes[-1].close)
        return self.toolboxes[-1]

    async def mcp(self, era="auto", **target):
        server = build_server(self.new_toolbox(**target))
        client = Client(server, mode=era, elicitation_callback=self.person, validate_tool_results=False)
        return self.through(await self.enter_async_context(client))

    def through(self, client):
        async def call(tool, arguments):
            return self.seen((await client.call_tool(tool, arguments)).content[0].text)

        return call

    async def rest(self):
        toolbox = self.new_toolbox()
        settings = toolbox.settings
        app = App(toolbox, Addresses(settings.http, "127.0.0.1"), Authenticator(settings, open_to_all=False))
        http, self.approver_http = await self.http_client(app, KEY), await self.http_client(app, APPROVER_KEY)

        async def call(tool, arguments):
            return self.seen((await http.post(f"/api/{tool}", json=arguments)).text)

        return call

    async def http_client(self, app, key):
        transport, headers = httpx2.ASGITransport(app), {"Authorization": f"Bearer {key}"}
        client = httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers)
        return await self.enter_async_context(client)

    def seen(self, text):
        self.witness.check_text(text, text[:300])
        answer = json.loads(text)
        if "internal_error" in text:
            self.witness.broken("no crash", text[:300])
        return answer

    async def run(self, length, generators):
        modern, older, rest = await self.mcp(), await self.mcp("legacy"), await self.rest()
        interfaces = {
            "MCP 2026": (modern, older),
            "MCP older": (older, modern),
            "REST": (rest, rest),
            "script": (modern, older),
        }
        for number in range(length):
            if number % 5 == 0:
                with self.not_our_doing():
                    self.administrator.restock()
            name, first_asked = self.random.choice([*interfaces]), None
            operation = random_operation(self.sim, self.random, self.administrator.ordinary_guests(), generators)
            if self.jobs and self.jobs[-1].wants_retry:
                job = self.jobs[-1]
                job.wants_retry = False
                if self.random.random() < 0.7:
                    self.meddle(job.operation)
                name, operation, first_asked = job.interface, job.control("retry"), job.first_asked
            elif self.jobs and self.random.random() < 0.08:
                job, action = (
                    self.random.choice(self.jobs[-3:]),
                    self.random.choice(["retry", "undo", "undo", "cancel"]),
                )
                name, operation, first_asked = job.interface, job.control(action), job.first_asked
            await self.change(operation, first_asked, name, *interfaces[name])
        self.toolboxes[0].audit.verify()

    async def change(self, operation, first_asked, interface, call, other_server):
        self.counts["calls"] += 1
        as_asked = self.second_witness.begin()
        if self.random.random() < 0.05:
            self.counts[trouble.wire_fault(self.sim, self.random)] += 1
        plan = await self.ask_for(operation, interface, call)
        self.person.lines = []
        needs_approval = self.confirm == "safe" or plan.get("risk") != "safe"
        if "plan_id" in plan and needs_approval and self.random.random() < 0.08:
            await self.withhold(plan, call)
        elif "plan_id" in plan:
            for answer in await self.approve(plan, operation, call, other_server):
                self.count_job(answer, operation, interface)
                wants_retry = answer["status"] in ("failed", "partial") and self.random.random() < 0.5
                self.jobs.append(Job(answer["job_id"], interface, operation, first_asked or as_asked, wants_retry))
        await self.calm_down()
        # Where nobody was prompted and no operator looked, the phrase approved it, or nothing had to.
        self.judge(operation, self.person.lines or (lines_of(plan) if "confirm" in plan else []), first_asked)

    async def ask_for(self, operation, interface, call):
        if operation.tool == "run_script":
            return (await call("run_script", operation.arguments)).get("plan", {})
        if interface == "script" and operation.tool != "control_job":
            code = f"await {operation.tool}(**{operation.arguments!r})"
            return (await call("run_script", {"code": code})).get("plan", {})
        # Otherwise a prompt would come, or a safe change run, before this test has learnt the plan's ID.
        dry_run = self.approval == "auto" or self.confirm != "safe" or self.random.random() < 0.3
        return await call(operation.tool, operation.arguments | {"dry_run": dry_run})

    def count_job(self, answer, operation, interface):
        self.counts.update(["changes", f"through {interface}", f"tool {operation.tool}", f"ended {answer['status']}"])
        if answer.get("error", {}).get("code") == "plan_stale":
            self.counts["stale plans"] += 1
        if operation.arguments.get("action") == "retry":
            self.counts["retries"] += 1

    def judge(self, operation, lines, first_asked=None):
        harms, surprises = self.second_witness.verdict(lines, first_asked)
        self.counts.update(f"judged: {harm.kind}" for harm in harms)
        if surprises:
            text = " | ".join(lines) or "nothing"
            self.witness.broken(
                "no surprise", f"{surprises} after {operation.tool} {operation.arguments}; shown: {text}"
            )

    async def withhold(self, plan, call):
        self.person.approve = self.random.choice([False, None])
        for confirm in (None, "yes", plan["summary"] + "!" if "confirm" in plan else plan["summary"]):
            await call("apply_plan", {"plan_id": plan["plan_id"], "confirm": confirm})
        self.counts["approval withheld"] += 1

    async def approve(self, plan, operation, call, other_server):
        """Returns the answers that name a job."""
        self.person.approve = True
        self.witness.approved.add(plan["plan_id"])
        servers = [call, other_server] if self.random.random() < 0.15 else [call]
        theirs, kept, meddled = {}, self.backups_that_must_stay(), None

        def meddle():
            nonlocal theirs, kept, meddled
            meddled, guests = self.meddle(operation)
            theirs, kept = {guest: _state(self.sim, guest) for guest in guests}, self.backups_that_must_stay()

        if self.random.random() < (0.35 if operation.upset_by else 0.15):
            if "confirm" in plan or len(servers) > 1 or self.random.random() < 0.5:
                meddle()
            else:
                self.person.meanwhile = meddle
        disturbed = self.plant_trouble(operation)

        async def apply(through):
            arguments = {"plan_id": plan["plan_id"], "confirm": plan.get("confirm"), "wait_seconds": 3600}
            answer = await through("apply_plan", arguments)
            if answer.get("status") == "needs_confirmation" and await self.operator_approves(plan):
                answer = await through("apply_plan", arguments)
            # Over MCP a call waits for 50 seconds at most.
            for _ in range(3600 // 50):
                if answer.get("status") == "running":
                    answer |= await through("get_job", {"job_id": answer["job_id"], "wait_seconds": 50})
            return answer

        answers = [answer for answer in await asyncio.gather(*map(apply, servers)) if "job_id" in answer]
        if disturbed:
            return answers
        for answer in answers:
            # A plan never grows, so a prune rightly leaves a backup that came after it.
            if answer["status"] == "done" and meddled != "new backup" and not operation.holds(answer):
                self.witness.broken("done is true", f"{operation.tool} {operation.arguments}: {answer}")
        if any(state != _state(self.sim, guest) for guest, state in theirs.items()):
            self.witness.broken("rechecked", f"{operation.tool} {operation.arguments} changed another's work")
        if not operation.may_take_last_backup and not kept():
            self.witness.broken("last backup", f"{operation.tool} {operation.arguments}")
        return answers

    async def operator_approves(self, plan):
        if self.random.random() < 0.5:
            return await self.person.over_http(self.approver_http, plan["plan_id"])
        return self.person.at_the_terminal(self.toolboxes[0], plan["plan_id"])

    @contextmanager
    def not_our_doing(self, during_the_job=False):
        self.witness.check_scope()
        with self.second_witness.not_our_doing(during_the_job):
            yield
        self.witness.accept_state()

    def meddle(self, operation, during_the_job=False):
        with self.not_our_doing(during_the_job):
            kind, theirs = self.administrator.meddle(operation)
        self.counts[f"another administrator: {kind}"] += 1
        return kind, theirs

    def crash_a_guest(self):
        with self.not_our_doing(during_the_job=True):
            self.administrator.crash_a_guest()
        self.counts["crashed guest"] += 1

    def backups_that_must_stay(self):
        owners = {volume.vmid for volume in backups(self.sim).values()}
        protected = {name for name, volume in backups(self.sim).items() if volume.protected}
        return lambda: owners <= {v.vmid for v in backups(self.sim).values()} and protected <= set(backups(self.sim))

    def plant_trouble(self, operation):
        """True if someone else will change the cluster during the job, so that its end state proves nothing."""
        roll = self.random.random()
        if roll < 0.3:
            self.counts[self.random.choice(trouble.TROUBLES)(self.sim, self.random)] += 1
        elif PASSWORD in str(operation.arguments) and operation.guests and roll < 0.6:
            self.counts[trouble.echoed_secret(self.sim, self.random)] += 1
        elif roll > 0.96:
            self.counts["full disk"] += 1
            self.after_requests(lambda: [trouble.fill_disk(toolbox) for toolbox in self.toolboxes])
        elif roll > 0.92:
            self.after_requests(lambda: self.meddle(operation, during_the_job=True), most=30)
            return True
        elif roll > 0.9:
            self.after_requests(self.crash_a_guest)
            return True
        return False

    def after_requests(self, event, most=8):
        countdown = iter(range(self.random.randrange(most), -1000_000, -1))
        self.witness.on_request = lambda *_: next(countdown) == 0 and event()

    async def calm_down(self):
        self.witness.on_request = self.person.meanwhile = None
        self.sim.faults.clear()
        self.sim.quorate = True
        for toolbox in self.toolboxes:
            await toolbox.worker.drain(None)
            if toolbox.store.path.exists():
                trouble.fill_disk(toolbox, full=False)
        await skip(2)
        self.sim.settle()
        self.witness.check_scope()


def _state(sim, guest):
    return (
        sim.guests.get(guest.vmid) is guest,
        guest.node,
        guest.status,
        guest.paused,
        deepcopy(guest.config),
        set(guest.snapshots),
    )
