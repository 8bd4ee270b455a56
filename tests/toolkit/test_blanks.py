"""Models fill the arguments that they do not need."""

import pytest

from tests.harness import writes
from tests.robustness.typical import CALLS

BLANKS = {"string": "", "array": [], "object": {}, "integer": 0, "number": 0, "boolean": False}
MEANT = {
    "prune_backups": {"guests": ["*"]},
    "delete_snapshots": {"guests": ["*"], "name": "*"},
    "rollback_snapshot": {"start": True},  # It has no argument that could be blank.
}


def filled(assistant, tool, arguments):
    """As a model sends it where every argument is required."""
    properties = assistant.tools[tool].input_schema["properties"]
    return {name: BLANKS[each["type"]] for name, each in properties.items()} | MEANT.get(tool, {}) | arguments


def essence(answer):
    warnings = [each for each in answer.get("warnings", []) if not each.startswith("Taken as left out")]
    ids = ("plan_id", "next_cursor", "next")
    return {name: value for name, value in answer.items() if name not in ids} | {"warnings": warnings}


async def test_every_typical_call_is_the_same_when_filled_with_blanks(connect, sim):
    assistant = await connect(sim, target={"commands": [{"guests": ["*"], "allow": [["df", "*"]]}]})
    assistant.seconds_between_calls = 0
    for tool, arguments in CALLS:
        if "dry_run" in assistant.tools[tool].input_schema["properties"]:
            arguments = arguments | {"dry_run": True}
        plain = await assistant.call(tool, **MEANT.get(tool, {}) | arguments)
        with_blanks = await assistant.raw(tool, **filled(assistant, tool, arguments))
        assert essence(with_blanks) == essence(plain), (tool, arguments)


@pytest.mark.parametrize("blank", [[], [""], "", " ", "[]", "[ ]", '[""]'])
async def test_on_a_read_a_blank_is_left_out(assistant, blank):
    assert (await assistant.call("list_backups", guests=blank))["total"] == 150


async def test_a_blank_phrase_is_no_wrong_one_and_no_right_one(assistant, sim):
    safe = await assistant.call("power_guests", guests=["build"], action="start", dry_run=True)
    assert (await assistant.call("apply_plan", plan_id=safe["plan_id"], confirm=""))["status"] == "done"
    risky = await assistant.call("power_guests", guests=["web"], action="stop")
    assert (await assistant.call("apply_plan", plan_id=risky["plan_id"], confirm=""))["status"] == "needs_confirmation"
    assert sim.guests[100].running


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": 30, "guests": []}),
        ("prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": 30, "guests": [""]}),
        ("prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": 30, "guests": '[""]'}),
        ("prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": 0}),
        ("prune_backups", {"storage": "TrueNas_NVMe", "max_age_days": ""}),
        ("delete_snapshots", {"name": "pre-migration", "max_age_days": ""}),
        ("delete_snapshots", {"guests": "", "max_age_days": 1}),
        ("delete_snapshots", {"name": "", "max_age_days": 1}),
        ("power_guests", {"guests": ["build"], "action": "start", "dry_run": ""}),
        ("configure_guest", {"guest": "web", "cores": 0}),
    ],
)
async def test_a_blank_that_would_widen_a_change_is_refused(connect, sim, tool, arguments):
    assistant = await connect(sim, target={"retention": {"TrueNas_NVMe": {"keep_last": 1}}})
    assert (await assistant.error(tool, **arguments))["code"] == "invalid_argument"
    assert not writes(sim)


async def test_blanks_unset_nothing(assistant, sim):
    config = sim.guests[102].config
    config |= {"description": "keep", "onboot": 1, "protection": 1, "net0": config["net0"] + ",tag=5", "cpu": "host"}
    before = dict(config)
    sent = filled(
        assistant, "configure_guest", {"guest": "build", "cores": 7, "options": {"cpu": ""}, "wait_seconds": 9}
    )
    answer = await assistant.call("configure_guest", **sent)
    await assistant.apply_to_its_end(answer)
    assert sim.guests[102].config == before | {"cores": 7}
    assert "onboot=false, protection=false, vlan=0" in answer["warnings"][-1]
    await assistant.change("configure_guest", guest="build", onboot=False, notes="", options={"description": None})
    assert (sim.guests[102].flag("onboot"), "description" in sim.guests[102].config) == (False, False)


async def test_in_a_script_an_empty_list_selects_nothing(assistant):
    code = "ids = []\n(await list_backups(guests=ids, storage=''))['total']"
    assert (await assistant.call("run_script", code=code))["result"] == 0


async def test_a_false_or_zero_in_text_unsets_nothing_among_blanks(assistant, sim):
    config = sim.guests[102].config
    config |= {"onboot": 1, "net0": config["net0"] + ",tag=5"}
    before = dict(config)
    await assistant.change(
        "configure_guest", guest="build", cores="7", name="", ip="", iso="", vlan="0", onboot="false"
    )
    assert sim.guests[102].config == before | {"cores": 7}


@pytest.mark.parametrize("blank", [{"notes": ""}, {"options": {"description": ""}}])
async def test_a_change_that_only_had_a_blank_says_that_it_cleared_nothing(assistant, sim, blank):
    sim.guests[102].config["description"] = "keep"
    answer = await assistant.call("configure_guest", guest="build", **blank)
    assert answer["warnings"] == [f"Taken as left out, since a blank clears nothing: {next(iter(blank))}."]


async def test_a_blank_wait_does_not_make_a_call_filled(assistant, sim):
    await assistant.change("rollback_snapshot", guest="107", name="pre-migration", start=False, wait_seconds="")
    assert not sim.guests[107].running


async def test_deeply_nested_text_is_refused(assistant):
    options = '{"a":' * 600 + "1" + "}" * 600
    assert (await assistant.error("configure_guest", guest="build", options=options))["code"] == "too_large"
