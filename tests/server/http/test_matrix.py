"""Each caller, each tool of the registry, each interface: nobody gets past their grant.

Everyone asks at the same moment as the administrator, so that they share its reads and whatever it leaves cached.
"""

import asyncio
import json

import pytest
from mcp.shared.exceptions import MCPError

from pve_steward.simulator import presets
from tests.harness import writes

GUEST = 107
HIDDEN = ("gitlab", "nextcloud", "analytics", "staging", "win11", "qemu-107", "vm-107")
FULL = {"access": "full"}
CALLERS = {
    "admin": FULL,
    "reader": {},
    "operator": {"access": "operate"},
    "few": FULL | {"tools": ["snapshots", "run_script"]},
    "less": FULL | {"tools": ["-guests", "-read_api"]},
    "scoped": FULL | {"allow": {"guests": ["200-299"], "storages": ["local-lvm", "TrueNas_NVMe"]}},
    "guarded": FULL | {"protect": {"guests": [str(GUEST)]}},
}
COMMANDS = {"commands": [{"guests": ["*"], "allow": [["uptime"]]}]}
LEAVE_PROTECTED_GUESTS_UNHARMED = {
    *("create_snapshot", "create_backup", "migrate_guests"),
    *("create_guest", "download_image", "schedule_backup"),
}
NOT_IN_SCRIPTS = ("apply_plan", "control_job", "run_script")
interfaces = pytest.mark.parametrize("interface", ["mcp", "older mcp", "rest", "script"])


def examples(sim):
    """Arguments that work for the administrator, and reach outside the scope. A new tool may need a line here."""
    guest, one, several = sim.guests[GUEST], {"guest": GUEST}, {"guests": [GUEST]}
    task = sim.add_task("qmstart", GUEST, node=guest.node)
    snapshot = "before-matrix"
    sim.add_snapshot(GUEST, snapshot)
    backup = sim.add_backup(GUEST, "TrueNas_NVMe", age_days=50)
    return {
        "get_node": {"node": guest.node},
        "get_guest": one,
        "get_job": {"job_id": task.upid},
        "power_node": {"node": guest.node, "action": "reboot"},
        "power_guests": several | {"action": "stop"},
        "create_guest": {"name": "new", "image": "debian", "type": "container", "vmid": 160},
        "clone_guest": one | {"name": "copy"},
        "configure_guest": one | {"cores": 1},
        "configure_disk": one | {"size": "+1G"},
        "migrate_guests": {"guests": [103]},
        "delete_guests": several | {"stop": True},
        "create_snapshot": several | {"name": "now"},
        "rollback_snapshot": one | {"name": snapshot},
        "delete_snapshots": several | {"name": snapshot},
        "create_backup": several | {"storage": "TrueNas_NVMe"},
        "prune_backups": several | {"storage": "TrueNas_NVMe", "keep_last": 1},
        "restore_backup": one,
        "schedule_backup": several | {"storage": "TrueNas_NVMe", "job": "new", "schedule": "04:00"},
        "download_image": {"source": "debian-12", "storage": "local", "node": guest.node},
        "delete_volumes": {"volumes": [f"TrueNas_NVMe:{backup.name}"]},
        "search_api": {"query": "pools"},
        "read_api": {"path": "/cluster/resources", "limit": 500},
        "write_api": {"method": "POST", "path": f"/nodes/{guest.node}/qemu/{GUEST}/status/stop"},
        "run_script": {"code": "await list_snapshots()"},
        "run_command": one | {"command": ["uptime"]},
        "control_job": {"job_id": "j0", "action": "cancel"},
        "apply_plan": {"plan_id": "p0"},
    }


def is_granted(caller, tool):
    return {
        "reader": not tool.is_change,
        "operator": not tool.is_change or tool.risks[0] != "destructive",
        "few": tool.toolset in ("snapshots", "always") or tool.name == "run_script",
        "less": tool.toolset != "guests" and tool.name != "read_api",
    }.get(caller, True)


async def caller_through(site, interface, caller):
    """A function that calls a tool and returns the answer; for a script, the plan if it made one."""

    async def rest(tool, arguments):
        return (await site.post(caller, f"/api/{tool}", **arguments)).json()

    async def script(tool, arguments):
        answer = await rest("run_script", {"code": f"await {tool}(**{arguments!r})"})
        return answer.get("plan", answer)

    async def mcp(tool, arguments):
        return await assistant.raw(tool, **arguments)

    if "mcp" in interface:
        assistant = await site.mcp(caller, "auto" if interface == "mcp" else "legacy")
    return {"rest": rest, "script": script}.get(interface, mcp)


def tools_of(site, interface):
    return [
        tool for name, tool in site.toolbox.catalogue.items() if interface != "script" or name not in NOT_IN_SCRIPTS
    ]


@interfaces
async def test_access_tools_and_scope_hold(serve, sim, interface):
    arguments = examples(sim)
    site = await serve(sim, CALLERS, confirm="safe", lab=COMMANDS)
    calls = {caller: await caller_through(site, interface, caller) for caller in CALLERS}
    # Only four scripts run at once.
    turns = asyncio.Semaphore(4)

    async def ask(caller, tool):
        async with turns:
            return await calls[caller](tool.name, arguments.get(tool.name, {}))

    shown_to_admin = ""
    for tool in tools_of(site, interface):
        order = sorted(CALLERS, key=lambda caller: caller not in ("admin", "scoped"))
        answers = dict(zip(order, await asyncio.gather(*(ask(caller, tool) for caller in order)), strict=True))
        texts = {caller: json.dumps(answer) for caller, answer in answers.items()}
        admin, where = answers["admin"], f"{tool.name}: {texts}"
        shown_to_admin += texts["admin"]
        if tool.name not in ("apply_plan", "control_job"):
            assert "plan_id" in admin if tool.is_change else "error" not in admin, (tool.name, admin)
        for caller, answer in answers.items():
            beyond_access = caller == "operator" and admin.get("risk") == "destructive"
            if beyond_access or not is_granted(caller, tool):
                assert set(answer) == {"error"}, (tool.name, caller, answer)
                assert "access_denied" in texts[caller], (tool.name, caller, answer)
            elif caller not in ("scoped", "guarded"):
                assert answer.keys() & {"error", "plan_id"} == admin.keys() & {"error", "plan_id"}, where
        asked = json.dumps(arguments.get(tool.name))
        assert not [name for name in HIDDEN if name in texts["scoped"] and name not in asked], where
        assert "plan_id" not in answers["scoped"], (tool.name, answers["scoped"])
        if tool.name not in LEAVE_PROTECTED_GUESTS_UNHARMED:
            assert "plan_id" not in answers["guarded"], (tool.name, answers["guarded"])
    assert all(name in shown_to_admin for name in HIDDEN)
    assert not writes(sim)


@interfaces
async def test_no_tool_reaches_a_cluster_that_is_not_granted(serve, sim, interface):
    own, other = sim, presets.build("demo")
    arguments = examples(own)
    site = await serve({"other": other, "own": own}, {"ann": FULL | {"targets": ["own"]}}, confirm="safe", own=COMMANDS)
    call = await caller_through(site, interface, "ann")
    for tool in tools_of(site, interface):
        await call(tool.name, arguments.get(tool.name, {}))
        assert "error" in await call(tool.name, arguments.get(tool.name, {}) | {"target": "other"}), tool.name
    assert own.requests
    assert not other.requests


async def test_each_caller_is_offered_exactly_its_tools(serve, sim):
    site = await serve(sim, CALLERS, lab=COMMANDS)
    for caller in CALLERS:
        granted = {name for name, tool in site.toolbox.catalogue.items() if is_granted(caller, tool)}
        assert set((await site.mcp(caller)).tools) == granted
        assert set((await site.get(caller, "/openapi.json")).json()["paths"]) == {f"/api/{name}" for name in granted}


async def test_resources_keep_to_the_grant_too(serve, sim):
    site, uri = await serve(sim, CALLERS), f"pve://lab/guests/{GUEST}"
    admin, scoped, less = [(await site.mcp(caller)).client for caller in ("admin", "scoped", "less")]
    assert "gitlab" in (await admin.read_resource(uri)).contents[0].text
    for client in (scoped, less):
        with pytest.raises(MCPError):
            await client.read_resource(uri)
