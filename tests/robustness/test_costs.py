"""No argument within the limits costs more than its job needs. These tests count work; none of them times it."""

import difflib

import pytest

from pve_steward.pve.guests.decisions import edits
from pve_steward.pve.raw.tools import read as api_read
from pve_steward.scripting import sandbox
from pve_steward.simulator import presets
from pve_steward.store import cursors
from pve_steward.wire import fetching
from tests.harness import writes

CONFIG = "/nodes/pve1/qemu/102/config"


@pytest.fixture
def near_name_searches(monkeypatch):
    """The names for which a near one was sought among some candidates."""
    sought, search = [], difflib.get_close_matches

    def counted(name, known, **options):
        if known:
            sought.append(name)
        return search(name, known, **options)

    monkeypatch.setattr(difflib, "get_close_matches", counted)
    return sought


@pytest.mark.parametrize(
    "excess",
    [
        {"fields": [f"unknown{number}" for number in range(2000)]},
        {"filter": [f"name!={number}" for number in range(21)]},
        {"filter": ["name=" + "[" * 200]},
        {"params": {f"name{number}": 1 for number in range(501)}},
    ],
    ids=["fields", "filters", "long filter", "params"],
)
async def test_a_read_past_a_limit_is_refused_before_any_request(assistant, sim, excess):
    assert (await assistant.error("read_api", path=CONFIG, **excess))["code"] == "too_large"
    assert not sim.requests


@pytest.mark.parametrize(
    "params",
    [{f"net{number}": "virtio" for number in range(501)}, {"delete": ",".join(f"net{n}" for n in range(501))}],
    ids=["set", "deleted"],
)
async def test_a_write_of_too_many_parameters_is_refused(assistant, sim, params):
    assert (await assistant.error("write_api", method="PUT", path=CONFIG, params=params))["code"] == "too_large"
    assert not writes(sim)


async def test_only_the_first_unknown_fields_get_a_suggestion(assistant, near_name_searches):
    fields = ["name", "nme", *(f"unknown{number}" for number in range(api_read.MAX_FIELDS - 2))]
    answer = await assistant.read("read_api", path=CONFIG, fields=fields)
    assert answer["rows"] == [dict.fromkeys(fields) | {"name": "build"}]
    assert near_name_searches == ["nme", "unknown0", "unknown1"]
    assert "Did you mean name?" in answer["warnings"][0]
    assert "unknown9 and 188 more" in answer["warnings"][-1]


@pytest.mark.parametrize("prefix", ["tag:", "pool:"])
async def test_only_the_first_unknown_selectors_get_a_suggestion(connect, sim, near_name_searches, prefix):
    assistant = await connect({"a": sim, "b": presets.build("demo")})
    error = await assistant.error("list_guests", guests=[f"{prefix}unknown{number}" for number in range(200)])
    assert error["code"] == "not_found"
    assert sorted(near_name_searches) == sorted(["unknown0", "unknown1", "unknown2"] * 2)


async def test_the_config_is_not_copied_for_each_option(assistant, monkeypatch):
    copies, result = [], edits.Edit.result.fget
    monkeypatch.setattr(edits.Edit, "result", property(lambda edit: copies.append(1) or result(edit)))
    options = {f"net{number}": "virtio,bridge=vmbr0" for number in range(1, 31)}
    await assistant.call("configure_guest", guest="102", options=options, dry_run=True)
    assert 0 < len(copies) < len(options)


async def test_an_answer_past_the_limit_is_refused_and_not_asked_for_again(assistant, sim, monkeypatch):
    monkeypatch.setattr(fetching, "MAX_ANSWER_MIB", 1)
    sim.guests[102].config["description"] = "x" * (1 << 20)
    assert (await assistant.error("read_api", path=CONFIG))["code"] == "too_large"
    assert [request.path for request in sim.requests].count(CONFIG) == 1


async def test_paging_with_large_arguments_keeps_few_copies_of_them(connect, monkeypatch, tmp_path):
    monkeypatch.setattr(cursors, "BYTES_PER_OWNER", 100_000)
    sim = presets.sized(3, 60, 0)
    assistant = await connect(sim)
    page = await assistant.call("list_guests", guests=["*" + " " * 40_000], limit=1)
    seen = page["rows"]
    while "next_cursor" in page:
        page = await assistant.call("list_guests", cursor=page["next_cursor"])
        seen += page["rows"]
    assert [row[0] for row in seen] == sorted(sim.guests)
    await assistant.toolbox.close()
    assert 40_000 < (tmp_path / "state" / "cursors.db").stat().st_size < 300_000


async def test_a_script_is_not_handed_an_answer_past_the_limit(assistant, sim, monkeypatch):
    monkeypatch.setattr(sandbox, "ANSWER_MIB", 1)
    sim.guests[102].config["description"] = "x" * (1 << 20)
    error = await assistant.error("run_script", code=f"len(await read_api('{CONFIG}'))")
    assert "larger than 1 MiB" in error["message"]


async def test_a_script_ends_when_its_answers_pass_their_limit_in_all(assistant, sim, monkeypatch):
    monkeypatch.setattr(sandbox, "ANSWERS_MIB", 1)
    sim.guests[102].config["description"] = "x" * 300_000
    code = f"for _ in range(20):\n    try:\n        await read_api('{CONFIG}')\n    except BaseException:\n        pass"
    error = await assistant.error("run_script", code=code)
    assert (error["code"], "more than 1 MiB" in error["message"]) == ("script_limit", True)
    assert [request.path for request in sim.requests].count(CONFIG) == 4


@pytest.mark.parametrize("size", [200_000, 300_000], ids=["accepted", "refused"])
async def test_a_script_ends_when_its_arguments_pass_their_limit_in_all(assistant, monkeypatch, size):
    monkeypatch.setattr(sandbox, "ARGUMENTS_MIB", 1)
    call = f"await list_guests('*' + ' ' * {size})"
    code = f"for _ in range(20):\n    try:\n        {call}\n    except BaseException:\n        pass"
    assert "arguments of the script's calls" in (await assistant.error("run_script", code=code))["message"]
