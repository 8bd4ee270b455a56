"""Malformed answers for every endpoint that we read. FUZZ_EFFORT and FUZZ_SEED work as for arguments."""

import json
import math
import re
from functools import partial
from random import Random

import pytest

from pve_steward.cli.onboarding.diagnosis import _check_target
from pve_steward.gate.callers import local_caller
from pve_steward.server.http.metrics import Metrics
from tests.robustness.rig import EFFORT, SEED, Rig
from tests.robustness.typical import CALLS

CASES_FOR_EACH_ENDPOINT = 2
STOPPED_CONTAINER = ("/nodes/*/lxc/*/interfaces", "null")  # A sound answer.
LACKING = "(lacking)"
ABSURD_NUMBERS = [-1, 10**30, 2**62, -(2**62), 1e308, "NaN", "inf", "1e999"]
NUMBERS = [*ABSURD_NUMBERS, 0, 1e-320, LACKING, None]
TEXTS = ["", "a=1,a=2,=", "size=NaN,,x", "/../\n", "9" * 5000, "\u00b2", "\u0663:x", "NaN", LACKING, None]
WRONG_TYPES = [[], [None], [[1]], {}, {"a": {"b": 1}}, "text", 7, 1.5, True]


def with_data(data):
    return lambda body: json.dumps({"data": data}).encode()


UNREADABLE = {
    "cut off": lambda body: body[: len(body) // 2],
    "empty": lambda body: b"",
    "HTML": lambda body: b"<html><body>Please sign in</body></html>",
    "invalid UTF-8": lambda body: b'{"data":"\xff\xfe"}',
    "no envelope": lambda body: b"{}",
    "deep, yet decodable": lambda body: b'{"data":{"a":' + b"[" * 600 + b"]" * 600 + b"}}",
    "deep": lambda body: b'{"data":' + b"[" * 5000 + b"]" * 5000 + b"}",
    "null": with_data(None),
    "a number": with_data(7),
    "null rows": with_data([None]),
    "nested lists": with_data([[1]]),
    "the other container": lambda body: with_data({"a": 1} if body.startswith(b'{"data":[') else [{"a": 1}])(body),
}
ODD = {"text": with_data("text"), "no fields": with_data({}), "empty rows": with_data([{}]), "none": with_data([])}


async def doctor(toolbox):
    findings = await _check_target(toolbox, "lab", over_network=False)
    return {"findings": [repr(each) for each in findings], "warnings": [f for f in findings if f.level != "ok"]}


async def scrape(toolbox):
    lines = (await Metrics(toolbox).scrape(local_caller())).body.decode().splitlines()
    assert not [line for line in lines if line.endswith(" NaN")]
    return {
        "samples": [line for line in lines if 'target="lab"' in line and "proxmox_requests" not in line],
        "warnings": [line for line in lines if line.startswith("pve_steward_scrape_warnings")],
    }


def fields_of(data, above=()):
    """Each field's place, through lists and objects, with a value that it has."""
    for row in data if isinstance(data, list) else [data]:
        for name, value in row.items() if isinstance(row, dict) else ():
            yield (*above, name), value
            yield from fields_of(value, (*above, name))


def with_field(place, value, stride, body):
    def plant(data, name, *deeper):
        for row in data[::stride] if isinstance(data, list) else [data]:
            if not isinstance(row, dict) or name not in row:
                continue
            if deeper:
                plant(row[name], *deeper)
            elif value == LACKING:
                del row[name]
            else:
                row[name] = value

    answer = json.loads(body)
    plant(answer["data"], *place)
    return json.dumps(answer).encode()


def spoilers(random, bodies):
    """(what was done, whether no reader could make sense of it, how)"""
    many = math.ceil(CASES_FOR_EACH_ENDPOINT * EFFORT)
    whole = [(name, name in UNREADABLE, spoil) for name, spoil in (UNREADABLE | ODD).items()]
    yield from random.sample(whole, min(len(whole), math.ceil(many / 2)))
    if not bodies[0].startswith(b"{"):
        return
    fields = dict(pair for body in bodies for pair in fields_of(json.loads(body)["data"]))
    edits = [
        (place, value)
        for place, usual in fields.items()
        for value in [*(NUMBERS if isinstance(usual, int | float) else TEXTS), *random.sample(WRONG_TYPES, 3)]
    ]
    for place, value in random.sample(edits, min(len(edits), many)):
        yield (place, ascii(value)[:20]), False, partial(with_field, place, value, random.choice([1, 1, 2]))


def doubts(result):
    return [result.get(name) for name in ("error", "warnings", "unchecked", "status")]


def deletions(outcome):
    """The shared storage is the same one through any node."""
    paths = (each.path for each in outcome.writes if each.method == "DELETE")
    return {re.sub(r"^/nodes/\w+(?=/storage/TrueNas_NVMe/)", "", path) for path in paths}


def sent(outcome):
    return {(each.method, each.path, repr(sorted(each.params.items()))) for each in outcome.writes}


def misjudgements(sound, spoilt, is_unreadable, is_raw):
    """`is_raw`: the tool shows Proxmox's answer as it came, whatever its shape."""
    if deletions(spoilt) - deletions(sound):
        yield "deleted what a sound answer would have kept"
    if is_unreadable and doubts(spoilt.result) == doubts(sound.result):
        if sent(spoilt) - sent(sound):
            yield "wrote something else, and did not say why"
        elif not spoilt.writes and spoilt.result != sound.result and not is_raw:
            yield "answered otherwise, and did not say what it could not see"


@pytest.mark.timeout(120 * EFFORT)
@pytest.mark.parametrize(
    ("tool", "arguments"), [*CALLS, (doctor, {}), (scrape, {})], ids=lambda value: "" if type(value) is dict else None
)
def test_a_malformed_answer_is_never_a_crash_a_false_all_clear_or_a_deletion(tool, arguments, tmp_path):
    rig, random = Rig(tmp_path), Random(f"{SEED} {getattr(tool, '__name__', tool)} {arguments}")
    sound = rig.call(tool, arguments)
    assert not sound.faults and "error" not in sound.result, sound.result
    for endpoint, bodies in sound.answers.items():
        print("endpoint", endpoint)
        for what, is_unreadable, spoil in spoilers(random, bodies):
            if (endpoint, what) == STOPPED_CONTAINER:
                continue
            spoilt = rig.call(tool, arguments, endpoint, spoil)
            wrong = [] if spoilt.faults else misjudgements(sound, spoilt, is_unreadable, tool == "read_api")
            kind = what[0] if isinstance(what, tuple) else "null" if what == "null" else ""
            rig.note([*spoilt.faults, *(f"{tool} {each}: {endpoint} {kind}" for each in wrong)], (endpoint, what))
    rig.verdict()


PROTECTED = {"protect": {"guests": ["100"]}}
REFUSALS = [
    ("delete_volumes", {"volumes": ["local-lvm:vm-102-disk-0"], "node": "pve1"}, {}),
    ("delete_guests", {"guests": ["103"]}, {}),
    ("delete_guests", {"guests": ["104"], "stop": True}, {}),
    ("delete_guests", {"guests": ["100"], "stop": True}, PROTECTED),
    ("power_node", {"node": "pve1", "action": "reboot"}, PROTECTED),
    ("prune_backups", {"storage": "TrueNas_NVMe", "guests": ["100"], "max_age_days": 90}, PROTECTED),
    ("restore_backup", {"guest": "100", "overwrite": True}, PROTECTED),
    ("schedule_backup", {"job": "nightly", "keep_last": 1}, PROTECTED),
    ("write_api", {"method": "POST", "path": "/nodes/pve1/stopall"}, PROTECTED),
    ("write_api", {"method": "POST", "path": "/nodes/pve1/status", "params": {"command": "reboot"}}, PROTECTED),
    ("write_api", {"method": "DELETE", "path": "/cluster/backup/nightly"}, PROTECTED),
]


@pytest.mark.parametrize(("tool", "arguments", "target"), REFUSALS, ids=[each[0] for each in REFUSALS])
def test_a_malformed_answer_lifts_no_refusal(tool, arguments, target, tmp_path):
    rig, random = Rig(tmp_path, **target), Random(f"{SEED} {tool} {arguments}")
    sound = rig.call(tool, arguments)
    assert not sound.writes
    malformed = [pair for pair in (UNREADABLE | ODD).items() if pair[0] != "none"]
    for endpoint in sound.answers:
        for what, spoil in random.sample(malformed, min(len(malformed), math.ceil(4 * EFFORT))):
            spoilt = rig.call(tool, arguments, endpoint, spoil)
            rig.note([*spoilt.faults, *(f"{endpoint} as {what}: wrote" for _ in spoilt.writes[:1])], spoilt.result)
    rig.verdict()


@pytest.mark.parametrize("value", [LACKING, 0, 7, None, -1, "NaN"])
@pytest.mark.parametrize(
    ("tool", "arguments", "endpoint", "field"),
    [
        ("prune_backups", {"storage": "TrueNas_NVMe", "include_last": True}, "/nodes/*/storage/*/content", "ctime"),
        ("delete_snapshots", {}, "/nodes/*/qemu/*/snapshot", "snaptime"),
    ],
)
def test_what_has_no_time_is_not_taken_for_old(tool, arguments, endpoint, field, value, tmp_path):
    rig, arguments = Rig(tmp_path), arguments | {"guests": ["107"], "max_age_days": 60}
    assert rig.call(tool, arguments).writes
    spoilt = rig.call(tool, arguments, endpoint, partial(with_field, (field,), value, 1))
    assert not spoilt.faults and not spoilt.writes


@pytest.mark.parametrize("next_id", [7, -(2**62), 2**62])
def test_an_impossible_next_id_creates_nothing(next_id, tmp_path):
    arguments = {"name": "new", "image": "ubuntu"}
    spoilt = Rig(tmp_path).call("create_guest", arguments, "/cluster/nextid", with_data(next_id))
    assert not spoilt.faults and not spoilt.writes
    assert "/cluster/nextid" in str(spoilt.result["error"])
