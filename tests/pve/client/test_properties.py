"""Property strings, against what Proxmox's own code answered and against seeded edits."""

import random

import pytest

from pve_steward.errors import StewardError
from pve_steward.pve.client.devices import DISK_KEY, NIC_KEY, parse_size, print_size, volume_of
from pve_steward.pve.client.options import is_property_string, merge_option, parse_option
from pve_steward.wire.properties import BARE, parse_properties
from tests.shared import shared_lines


def recorded(wanted):
    cases = [case for case in shared_lines("pve/property-strings.jsonl") if wanted(case)]
    assert cases
    return cases


def accepted(case):
    return case["parsed"] and is_property_string(case["key"])


def test_sizes_are_read_and_written_as_proxmox_does():
    for case in recorded(lambda case: case["key"] == "size"):
        assert parse_size(case["input"]) == case["parsed"]
        assert case["parsed"] is None or print_size(case["parsed"]) == case["printed"]


def test_each_value_is_read_as_proxmox_reads_it():
    for case in recorded(accepted):
        ours, theirs = parse_option(case["key"], case["input"]), case["parsed"]
        if DISK_KEY.fullmatch(case["key"]):
            assert volume_of(case["input"]) == theirs.get("file", theirs.get("volume"))
        derived = {"index", "interface", "type", "mp"} - ours.keys() if DISK_KEY.fullmatch(case["key"]) else set()
        assert len(ours) == len(theirs.keys() - derived), case
        for key, value in ours.items():
            if key == BARE:
                assert value in map(str, theirs.values())
            elif key == "size":
                assert parse_size(value) == theirs[key]
            elif key in theirs:  # Proxmox renames a few old limits.
                flags = dict.fromkeys(["on", "true"], "1") | dict.fromkeys(["no", "false"], "0")
                assert str(theirs[key]) in (value, flags.get(value)), case


def test_a_disk_or_nic_is_written_as_proxmox_stores_it():
    stored = recorded(
        lambda case: accepted(case) and (DISK_KEY.fullmatch(case["key"]) or NIC_KEY.fullmatch(case["key"]))
    )
    # Proxmox prints a volume with `=` in a form that it cannot read again.
    for case in (case for case in stored if "a=b" not in case["input"]):
        first, *rest = case["printed"].split(",")
        assert merge_option(case["key"], ",".join([*reversed(rest), first]), {}) == case["printed"]


def test_what_proxmox_refuses_for_its_syntax_is_refused():
    faults = ("duplicate key", "missing key")
    for case in recorded(lambda case: any(fault in str(case.get("api_error")) for fault in faults)):
        with pytest.raises(StewardError):
            parse_properties(case["input"])


@pytest.mark.parametrize("seed", range(5))
def test_editing_one_key_leaves_the_rest_as_they_were(seed):
    chance, cases = random.Random(seed), recorded(accepted)
    for case in chance.choices(cases, k=400):
        option, parts = case["key"], case["input"].split(",")
        text = ",".join(chance.sample(parts, len(parts)))
        before = parse_option(option, text)
        key = chance.choice([*sorted(before.keys() - {BARE, "model"}), "tag", "mbps_wr"])
        value = chance.choice([None, "".join(chance.choices("aZ09.:;/+-_%= ", k=chance.randint(1, 12)))])
        expected = {name: each for name, each in (before | {key: value}).items() if each is not None}
        assert parse_option(option, merge_option(option, text, {key: value})) == expected


@pytest.mark.parametrize("value", ["vmbr0,firewall=0", ""])
def test_a_value_cannot_smuggle_in_another_key(value):
    with pytest.raises(StewardError):
        merge_option("net0", "virtio=BC:24:11:AA:BB:CC,firewall=1", {"bridge": value})
