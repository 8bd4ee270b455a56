"""One cluster, one store, several servers, and a run of random changes."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack
from copy import deepcopy
from random import Random

import httpx2
from mcp import Client

from pve_steward.changes.callers import local_caller
from pve_steward.errors import StewardError
from pve_steward.server.assembly import build_toolbox
from pve_steward.server.http.addresses import Addresses
from pve_steward.server.http.app import App
from pve_steward.server.http.auth import Authenticator
from pve_steward.server.mcp_server import build_server
from pve_steward.simulator import presets
from tests.campaign import trouble
from tests.campaign.operations import PASSWORD, Operation, backups, random_operation
from tests.campaign.witness import Witness
from tests.harness import Person, settings_for

LOGIN = {"token_id": None, "token_secret": None, "user": "keeper@pve", "password": "made-up-login-password"}
KEY = "made-up-key-for-the-campaign"
HIDDEN, PROTECTED = {107, 207}, {100, 101, 200}
SCOPE = {"allow": {"guests": ["*", "-107", "-207"]}, "protect": {"guests": ["web", "101", "dn*"]}}
COMMANDS = [{"guests": ["*"], "allow": [["echo", "*"]]}]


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
        guarded = (HIDDEN, PROTECTED) if scoped else (set(), set())
        secrets = [PASSWORD, LOGIN["password"], presets.TOKEN_SECRET, KEY]
        self.witness = Witness(self.sim, folder / "state", *guarded, secrets)
        self.callback(self.witness.close)
        self.person = Person(True)
        self.toolboxes = []
        self.jobs = []

    def new_toolbox(self, **target):
        lab = self.target | {"timeout": 1, "commands": COMMANDS} | target
        clients = {"ann": {"key": KEY, "access": "full"}}
        settings = settings_for(
            self.folder / "state", {"lab": lab}, confirm="safe", approval=self.approval, clients=clients
        )
        self.toolboxes.append(build_toolbox(settings, {"lab": self.sim.transport()}))
        self.push_async_callback(self.toolboxes[-1].gate.close)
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
        settings = toolbox.gate.settings
        app = App(toolbox, Addresses(settings.http, "127.0.0.1"), Authenticator(settings, open_to_all=False))
        transport = httpx2.ASGITransport(app)
        headers = {"Authorization": f"Bearer {KEY}"}
        http = await self.enter_async_context(
            httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers)
        )

        async def call(tool, arguments):
            return self.seen((await http.post(f"/api/{tool}", json=arguments)).text)

        return call

    def seen(self, text):
        self.witness.check_text(text, text[:300])
        answer = json.loads(text)
        if "internal_error" in text:
            self.witness.broken("no crash", text[:300])
        return answer

    async def run(self, length):
        modern, older, rest = await self.mcp(), await self.mcp("legacy"), await self.rest()
        interfaces = {
            "MCP 2026": (modern, older),
            "MCP older": (older, modern),
            "REST": (rest, rest),
            "script": (modern, older),
        }
        for _ in range(length):
            name = self.random.choice([*interfaces])
            operation = random_operation(self.sim, self.random)
            if self.jobs and self.random.random() < 0.1:
                name, job_id = self.random.choice(self.jobs[-3:])
                action = self.random.choice(["retry", "undo", "undo", "cancel"])
                operation = Operation("control_job", {"job_id": job_id, "action": action}, lambda _: True)
            await self.change(operation, name, *interfaces[name])
        self.toolboxes[0].gate.audit.verify()

    async def change(self, operation, interface, call, other_server):
        self.counts["calls"] += 1
        if self.random.random() < 0.05:
            self.counts[trouble.wire_fault(self.sim, self.random)] += 1
        if interface == "script" and operation.tool != "control_job":
            plan = await call("run_script", {"code": f"await {operation.tool}(**{operation.arguments!r})"})
            plan = plan.get("plan", plan)
        else:
            # Under `auto` the prompt would come at once, before this test has learnt the plan's ID.
            dry_run = self.approval == "auto" or self.random.random() < 0.3
            plan = await call(operation.tool, operation.arguments | {"dry_run": dry_run})
        if "plan_id" in plan:
            if self.random.random() < 0.08:
                await self.withhold(plan, call)
            else:
                await self.approve(plan, operation, interface, call, other_server)
        await self.calm_down()

    async def withhold(self, plan, call):
        self.person.approve = self.random.choice([False, None])
        for confirm in (None, "yes", plan["summary"] if self.approval == "operator" else plan["summary"] + "!"):
            await call("apply_plan", {"plan_id": plan["plan_id"], "confirm": confirm})
        self.counts["approval withheld"] += 1

    async def approve(self, plan, operation, interface, call, other_server):
        self.person.approve = True
        self.witness.approved.add(plan["plan_id"])
        theirs = self.meddle(operation) if self.random.random() < 0.15 else []
        before = [_state(self.sim, guest) for guest in theirs]
        kept = self.backups_that_must_stay(operation)
        disturbed = self.plant_trouble(operation)

        async def apply(through):
            arguments = {"plan_id": plan["plan_id"], "confirm": plan["summary"], "wait_seconds": 20}
            answer = await through("apply_plan", arguments)
            if answer.get("status") == "needs_confirmation" and self.operator_approves(plan):
                answer = await through("apply_plan", arguments)
            return answer

        servers = [call, other_server] if self.random.random() < 0.15 else [call]
        for answer in await asyncio.gather(*map(apply, servers)):
            if "job_id" not in answer:
                continue
            self.jobs.append((interface, answer["job_id"]))
            self.counts.update(
                ["changes", f"through {interface}", f"tool {operation.tool}", f"ended {answer['status']}"]
            )
            if answer["status"] == "done" and not disturbed and not operation.holds(answer):
                self.witness.broken("done is true", f"{operation.tool} {operation.arguments}: {answer}")
        if not disturbed and before != [_state(self.sim, guest) for guest in theirs]:
            self.witness.broken("rechecked", f"{operation.tool} {operation.arguments} changed another's work")
        if not disturbed and not kept():
            self.witness.broken("last backup", f"{operation.tool} {operation.arguments}")

    def operator_approves(self, plan):
        try:
            self.toolboxes[0].gate.decide(plan["plan_id"], local_caller(), "terminal", approve=True, at_terminal=True)
        except StewardError:
            return False
        return True

    def meddle(self, operation):
        named = [self.sim.guests.get(int(vmid)) for vmid in operation.arguments.get("guests", [])]
        guest = self.random.choice(operation.guests or [each for each in named if each] or [*self.sim.guests.values()])
        if guest.vmid in self.witness.hidden | self.witness.protected:
            return []
        kind, theirs = trouble.meddle(self.sim, self.random, guest)
        self.counts[f"another administrator: {kind}"] += 1
        # A node's reboot, or a retry or undo planned for other guests, may reach them rightly.
        is_about_them = guest in operation.guests or kind == "take next ID"
        return theirs if is_about_them and operation.tool not in ("power_node", "control_job") else []

    def backups_that_must_stay(self, operation):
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
            self.after_requests(lambda: self.meddle(operation))
            return True
        return False

    def after_requests(self, event, most=8):
        countdown = iter(range(self.random.randrange(most), -1000_000, -1))
        self.witness.on_request = lambda *_: next(countdown) == 0 and event()

    async def calm_down(self):
        self.witness.on_request = None
        self.sim.faults.clear()
        self.sim.quorate = True
        for toolbox in self.toolboxes:
            await toolbox.gate.jobs.drain(10)
            if toolbox.gate.store.path.exists():
                trouble.fill_disk(toolbox, full=False)
        self.sim.advance(2)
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
