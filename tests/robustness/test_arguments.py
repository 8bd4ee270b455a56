"""Arguments from every tool's schema and beyond it. FUZZ_EFFORT=10 runs ten times as many; FUZZ_SEED picks others."""

import json
import math
import re
from random import Random

import pytest

from pve_steward.server.assembly import TOOL_PACKAGES
from pve_steward.toolkit.registry import load_tools
from pve_steward.toolkit.schemas import input_schema
from tests.api_schema import violations
from tests.robustness.rig import EFFORT, SEED, Rig
from tests.robustness.typical import CALLS, REFUSED_CALLS

TOOLS = load_tools(*TOOL_PACKAGES)
CASES_FOR_EACH_ARGUMENT = 5

PLANTED = "planted"
SUFFIXES = [f"{mark}{PLANTED}=1" for mark in (",", "\n", "&", "?", ";", " ", "%2C", "\r\n")]
SUFFIXES += [f"/{PLANTED}", f"/../{PLANTED}", "\n", "\x00", " ", "=", ",", "\u0663", "\u00b2", "9" * 5000]
NUMBERS = [0, -1, 1, 0.5, 1e-9, 99, 4095, 2**31, 2**63, -(2**63) - 1, 10**30, 1e308, math.nan, math.inf, -math.inf]
NUMBERS += ["nan", "inf", "1e999", "\u0661\u0660\u0660", "1_0", "9" * 5000, True]
TEXTS = [
    "",
    " ",
    ".",
    "..",
    "/",
    ",",
    "=",
    "-",
    "*",
    "|",
    ":",
    "\n",
    "\x00",
    "\x1b[2J",
    "\ud800",
    "\u202e",
    "\U0001f4be",
]
TEXTS += [
    "\u0661\u0660\u0660",
    "\u00b2",
    "\uff11G",
    "\u0130",
    "%",
    "%2e%2e",
    "{0}",
    "[",
    "(",
    "\\",
    "[[]]",
    '{"a":1}',
    "null",
]
TEXTS += ["0", "-1", "0G", "+0G", "0.0001K", "999999999999T", "nan", "1e999", "a" * 300, "a" * 70_000, "9" * 5000]
TEXTS += ["0001-01-01", "9999-12-31T23:59", "99999999999d", "0h", "25:61", "2026-02-30", "1h..2h", "::/0", "http://["]
OTHERS = [None, [], {}, [[]], [None], [{}], {"": ""}, {"a": {"b": [1]}}, [1.5, True], json.loads("[" * 15 + "]" * 15)]
KEYS = ["delete", "digest", "vmid", "node", "net0", "scsi1", "memory", "name", "tags", "iops", "limit", "cores", "ide2"]

# What the caller writes in Proxmox's own syntax, where a comma is meant as one.
RAW = {"options", "params", "path"}
PROPERTY_KEY = re.compile(r"(net|ipconfig|scsi|ide|sata|virtio|mp|efidisk)\d+|rootfs|boot|memory|prune-backups")
PLAUSIBLE = {}
for _, arguments in CALLS:
    for name, value in arguments.items():
        PLAUSIBLE.setdefault(name, []).append(value)


def edge(random, schema, usual):
    """Mostly of the declared type, since other types are refused at the door."""
    if random.random() < 0.1:
        return random.choice(OTHERS + NUMBERS + TEXTS)
    match schema["type"]:
        case "array":
            items = [*(usual or [])[: random.randrange(2)], edge(random, schema["items"], (usual or [None])[0])]
            return random.choice([items, items, items * 2, json.dumps(items)])
        case "object":
            key = random.choice([*(usual or {})] * 4 + KEYS + [random.choice(TEXTS)])
            value = {key: random.choice(random.choice([NUMBERS, TEXTS, OTHERS]))}
            return random.choice([value, (usual or {}) | value, json.dumps(value)])
        case "integer" | "number":
            return random.choice(NUMBERS)
        case "boolean":
            return random.choice([True, False, "yes", 2])
    if "enum" in schema:
        return random.choice(schema["enum"])
    return f"{usual}{random.choice(SUFFIXES)}" if usual and random.random() < 0.45 else random.choice(TEXTS)


def cases(tool):
    random = Random(f"{SEED} {tool}")
    declared = input_schema(TOOLS[tool], ("lab",))["properties"]
    starts = [arguments for name, arguments in CALLS + REFUSED_CALLS if name == tool]
    yield from starts
    for name, schema in declared.items():
        fitting = [each for each in starts if name in each] or starts
        for _ in range(math.ceil(CASES_FOR_EACH_ARGUMENT * EFFORT / (5 if name in ("dry_run", "wait_seconds") else 1))):
            arguments = dict(random.choice(fitting))
            other = random.choice(list(declared))
            if random.random() < 0.3 and other in PLAUSIBLE:
                arguments[other] = random.choice(PLAUSIBLE[other])
            usual = arguments.get(name) or random.choice(PLAUSIBLE.get(name, [None]))
            is_list = isinstance(usual, list)
            yield arguments | {name: edge(random, schema, usual if is_list == (schema["type"] == "array") else None)}


def named_ids(rig, arguments):
    """By the read tool's account. None where the call names no guests, and so may mean all."""
    named = [arguments[name] for name in ("guest", "guests") if arguments.get(name) is not None]
    if not named:
        return None
    listed = rig.call("list_guests", {"guests": named[0], "fields": ["id"]}).result
    return {row[0] for row in listed.get("rows", [])}


def wrong_writes(rig, tool, arguments, writes):
    is_raw = PLANTED in repr([arguments.get(name) for name in RAW])
    named = named_ids(rig, arguments) if writes else None
    created = {str(each.params.get(name)) for each in writes for name in ("newid", "vmid")}
    for write in writes:
        # `options` takes any key of any version, and leaves it to Proxmox to refuse one.
        is_refused_option = "options" in arguments and write.status == 400
        for violation in [] if is_refused_option else violations(9, write.method, write.path, write.params):
            yield f"{tool}: {violation.partition('=')[0]}"
        texts = [f"/{PLANTED}" in write.path, any(PLANTED in name for name in write.params)]
        lines = [str(value) for name, value in write.params.items() if PROPERTY_KEY.fullmatch(name)]
        texts += [re.search(f"[,\n]{PLANTED}=", line) for line in lines]
        if any(texts) and not is_raw:
            yield f"{tool}: text became syntax in {write.method} {write.path}"
        touched = re.search(r"/(?:qemu|lxc)/([0-9]+)", write.path)
        if touched and named is not None and int(touched[1]) not in named and touched[1] not in created:
            yield f"{tool}: touched a guest that was not named"


@pytest.mark.timeout(120 * EFFORT)
@pytest.mark.parametrize("tool", TOOLS)
def test_any_arguments_give_a_result_or_a_clear_error_and_no_wrong_write(tool, tmp_path):
    rig = Rig(tmp_path)
    for arguments in cases(tool):
        outcome = rig.call(tool, arguments)
        rig.cases["wrote"] += bool(outcome.writes)
        faults = [*outcome.faults, *wrong_writes(rig, tool, arguments, outcome.writes)]
        if outcome.writes and not TOOLS[tool].is_change:
            faults.append(f"{tool} wrote")
        rig.note(faults, {name: ascii(value)[:60] for name, value in reversed(arguments.items())})
    rig.verdict()
