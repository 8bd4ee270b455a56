"""What sound clusters do send, tried on every endpoint that a typical call reads: other orders and looser types."""

import json
import re

import pytest

from tests.robustness.rig import Rig
from tests.robustness.typical import CALLS


def keeps_its_order(data):
    """Proxmox sorts logs, samples and firewall rules itself."""
    return isinstance(data, list) and any(isinstance(row, dict) and {"n", "time", "pos"} & set(row) for row in data)


def backwards(value):
    """Perl has no order in a hash, and most lists are made from one."""
    if isinstance(value, dict):
        return {key: backwards(item) for key, item in reversed(value.items())}
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return [backwards(row) for row in reversed(value)]
    return value


def with_other_types(value):
    """Numbers as text, and text that looks like a number as one."""
    if isinstance(value, dict):
        return {key: with_other_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_other_types(item) for item in value]
    if type(value) in (int, float):
        return str(value)
    return int(value) if isinstance(value, str) and re.fullmatch("[1-9][0-9]{0,8}", value) else value


def essence(outcome):
    result = {key: value for key, value in outcome.result.items() if key not in ("job_id", "plan_id", "next")}
    # A config and a raw answer are shown with the types that they came in.
    words = json.dumps(result).replace('"', "")
    return words, outcome.faults, sorted((each.method, each.path) for each in outcome.writes)


@pytest.mark.parametrize(("tool", "arguments"), CALLS, ids=lambda value: "" if type(value) is dict else None)
def test_neither_the_order_of_a_list_nor_the_type_of_a_value_changes_the_outcome(tool, arguments, tmp_path):
    rig = Rig(tmp_path)
    sound = rig.call(tool, arguments)

    def spoil(body):
        answer = json.loads(body)
        data = answer["data"] if keeps_its_order(answer["data"]) or tool == "read_api" else backwards(answer["data"])
        return json.dumps(answer | {"data": with_other_types(data)}).encode()

    endpoints = [each for each in sound.answers if not each.startswith("/pve-docs")]
    assert essence(rig.call(tool, arguments, endpoints, spoil)) == essence(sound)


def with_first_row(kind, **fields):
    def spoil(body):
        answer = json.loads(body)
        next(row for row in answer["data"] if row.get("type") == kind or row.get("content") == kind).update(fields)
        return json.dumps(answer).encode()

    return spoil


@pytest.mark.parametrize(
    "fields",
    [
        {"mem": "N/A"},
        {"cpu": "nan", "uptime": ""},
        {"disk": 1e30},
        {"tags": 2031, "lock": None},
        {"name": 2031},
    ],
)
def test_one_odd_field_of_a_guest_hides_no_guest(fields, tmp_path):
    rig = Rig(tmp_path)
    sound = rig.call("list_guests", {}).result
    odd = rig.call("list_guests", {}, "/cluster/resources", with_first_row("qemu", **fields)).result
    assert (odd["total"], odd["rows"][1:]) == (sound["total"], sound["rows"][1:])


def test_a_new_kind_of_resource_is_passed_over(tmp_path):
    rig = Rig(tmp_path)
    odd = rig.call("list_guests", {}, "/cluster/resources", with_first_row("pool", type="quantum-link"))
    assert odd.result == rig.call("list_guests", {}).result


@pytest.mark.parametrize(
    "fields", [{"size": 1.8446744073709552e19}, {"size": 1024.5}, {"ctime": -1}, {"notes": 101}, {"protected": ""}]
)
def test_one_odd_field_of_a_backup_hides_no_backup(fields, tmp_path):
    rig, arguments = Rig(tmp_path), {"storage": "TrueNas_NVMe"}
    odd = rig.call("list_backups", arguments, "/nodes/*/storage/*/content", with_first_row("backup", **fields))
    assert odd.result["total"] == rig.call("list_backups", arguments).result["total"] > 0


def test_an_odd_mark_of_protection_is_never_taken_for_none(tmp_path):
    arguments = {"storage": "TrueNas_NVMe", "max_age_days": 1}
    spoil = with_first_row("backup", protected={"by": "someone"})
    odd = Rig(tmp_path).call("prune_backups", arguments, "/nodes/*/storage/*/content", spoil)
    assert "error" in odd.result and not odd.writes
