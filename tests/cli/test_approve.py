"""`pve-steward approve`, beside a server that shares its store."""

import pytest
from click.testing import CliRunner

from pve_steward.cli.commands import approve as approve_command
from pve_steward.cli.main import main
from pve_steward.simulator import presets
from tests.clock import skip

STOP = {"guests": ["web"], "action": "stop"}
WITH_SECRET = {"name": "new", "image": "debian-13-standard", "password": "made-up-password"}


@pytest.fixture
def sim():
    return presets.build("demo")


@pytest.fixture
def approve(tmp_path, monkeypatch):
    monkeypatch.setenv("PVE_STEWARD_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(approve_command, "is_terminal", lambda stream: True)
    return lambda *plans, typed="": CliRunner().invoke(main, ["approve", *(p["plan_id"] for p in plans)], typed)


async def test_a_dry_run_is_listed_only_once_it_is_applied(connect, sim, approve):
    assistant = await connect(sim, approval="operator")
    plan = await assistant.call("power_guests", **STOP, dry_run=True)
    assert "No plan is waiting" in approve().output
    await assistant.call("apply_plan", plan_id=plan["plan_id"])
    assert plan["plan_id"] in approve().output


async def test_each_of_several_plans_gets_its_own_answer(connect, sim, approve):
    assistant = await connect(sim, approval="operator")
    old = await assistant.call("power_guests", **STOP)
    await skip(3600)
    wanted, unwanted = [await assistant.call("power_guests", **STOP) for _ in range(2)]
    result = approve(wanted, old, unwanted, typed="y\nn\n")
    assert (result.exit_code, result.output.count("Approved."), result.output.count("Declined.")) == (1, 1, 1)
    assert f"{old['plan_id']}: This plan has expired" in result.output
    assert (await assistant.error("apply_plan", plan_id=unwanted["plan_id"]))["code"] == "plan_declined"
    await assistant.change("apply_plan", plan_id=wanted["plan_id"])


async def test_a_plan_whose_secret_is_gone_is_neither_listed_nor_approved(connect, sim, approve):
    assistant = await connect(sim, approval="operator", confirm="safe")
    early, late = [await assistant.call("create_guest", **WITH_SECRET) for _ in range(2)]
    assert "Approved." in approve(early, typed="y\n").output
    assert late["plan_id"] in approve().output
    await assistant.toolbox.close()
    result = approve(late, typed="y\n")
    assert result.exit_code and "Approved." not in result.output and "held a secret" in result.output
    assert "No plan is waiting" in approve().output


async def test_a_plan_of_an_earlier_release_is_neither_listed_nor_approved(connect, sim, approve):
    assistant = await connect(sim, approval="operator")
    plan = await assistant.call("power_guests", **STOP)
    with assistant.toolbox.store.transaction() as db:
        db.execute("UPDATE plans SET body = json_remove(CAST(body AS TEXT), '$.plan.calls')")
    result = approve(plan, typed="y\n")
    assert result.exit_code and "Approved." not in result.output and "earlier release" in result.output
    assert "No plan is waiting" in approve().output
