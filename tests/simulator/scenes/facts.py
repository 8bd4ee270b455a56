"""What must agree between a recorded answer and the simulator's."""

import re
from collections import defaultdict

from tests.simulator.replaying import GENERATED, PERL_DETAIL, document, read_config

# Beside the type of every key, the values of these are compared.
TELLING = {
    *("status", "exitstatus", "type", "qmpstatus", "lock", "template", "running", "hasFeature", "exited", "exitcode"),
    *("state", "crm_state", "request_state", "hastate", "armed-state", "managed", "quorate", "online", "mode"),
    *("value", "pending", "enable", "comment", "pos", "notes", "vmstate", "parent", "subtype", "included", "reason"),
}
# The key that tells the rows of a list apart. The rows of other lists are taken together.
ROW_KEYS = {
    r"/cluster/(resources|status|backup|ha/status/current)|/nodes": "id",
    r".*/pending": "key",
    r".*/snapshot": "name",
    r".*/qemu": "vmid",
    r".*/content": "content",
    r".*/firewall/rules": "pos",
}
JSON_TYPES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean"}
DATE = re.compile(r"\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}|^\d{4}-\d\d-\d\d [\d:]{8} |duration [\d:]{8}")
PROCESS_OR_BUILD = re.compile(r"(?<=\.tmp\.)\d+|(?<=creation-qemu=)[\d.]+")


def facts(path, status, reason, body):
    """Each place in an answer, with the types or the values found there."""
    whole, found = document(body), defaultdict(set)
    data = whole.pop("data", None)
    found["status"].add(f"{status} {_masked(reason)}")
    _walk(found, "beside", whole, lambda key: key != "total")
    if isinstance(data, str) and data.startswith("UPID:"):
        _, node, _, _, _, type, id, user, _ = data.split(":")
        found["task"].add(f"{type} {id} on {node} by {user}")
    elif isinstance(data, str) and path.endswith("/extractconfig"):
        _walk(found, "data", read_config(data), lambda key: True)
        found["disks"] = {line for line in data.splitlines() if line.startswith("#qmdump")}
    else:
        is_config = re.search(r"/\d+/config$", path)
        row_key = next((key for pattern, key in ROW_KEYS.items() if re.fullmatch(pattern, path)), None)
        _walk(found, "data", data, lambda key: is_config or key in TELLING, row_key)
    if re.search(r"/tasks/.*/log$", path) and data:
        found["verdict"].add(_masked(data[-1]["t"]))
        found["errors"] = {line for row in data if (line := _masked(row["t"], "")).startswith("ERROR: ")}
    return found


def differences(real, ours):
    """By place, the real facts and ours. Below a key that one side lacks, nothing more is reported."""
    lacking = tuple(f"{place}." for place in real.keys() ^ ours.keys())
    return {
        place: (real.get(place, set()), ours.get(place, set()))
        for place in sorted(real.keys() | ours.keys())
        if real.get(place, set()) != ours.get(place, set()) and not place.startswith(lacking)
    }


def _walk(found, place, value, is_telling, row_key=None):
    if isinstance(value, dict | list) or not is_telling(place.rpartition(".")[2]):
        found[place].add(JSON_TYPES.get(type(value), "null"))
    else:
        found[place].add(repr(_masked(value) if isinstance(value, str) else value))
    if isinstance(value, dict):
        for key, each in value.items():
            is_generated = place.endswith(".results")  # HA files its results under random IDs.
            _walk(found, f"{place}.{'row' if is_generated else key}", each, is_telling)
    elif isinstance(value, list):
        for row in value:
            _walk(found, f"{place}.{_name_of(row, row_key)}", row, is_telling)


def _name_of(row, row_key):
    if isinstance(row, dict) and "hardware-address" in row:  # A guest names its cards as it likes.
        return "loopback" if row["name"] == "lo" else "card"
    return row[row_key] if row_key else "row"


def _masked(text, mask="*"):
    for generated in (GENERATED, DATE, PROCESS_OR_BUILD):
        text = generated.sub(mask, text)
    return PERL_DETAIL.sub("", text)
