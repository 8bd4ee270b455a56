"""Reading answers, as the model would."""

import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from ..client import Failed

_UNITS = "BKMGT"


class Guest(NamedTuple):
    vmid: int
    node: str
    kind: str = "qemu"
    memory: float = 0


class Backup(NamedTuple):
    volid: str
    vmid: int
    ctime: float
    size: float


def parsed(text: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise Failed(text) from None
    if isinstance(value, dict) and "error" in value:
        raise Failed(str(value["error"]))
    return value


def found(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    if not match:
        raise Failed(text)
    return match[1]


def upid_in(text: str) -> str:
    return found(r"(UPID:(?:[^:\s]*:){7})", text)


def size_of(text: str) -> float:
    number, unit = text.split()
    return float(number) * 1024 ** _UNITS.index(unit[0])


def moment(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def listed_nodes(text: str) -> dict[str, bool]:
    """From the text format that ProxmoxMCP's descendants share, like the next three."""
    return {name: status == "ONLINE" for name, status in re.findall(r"(\S+)\n.*Status: (\w+)", text)}


def listed_usage(text: str) -> list[tuple[str, float]]:
    rows = re.findall(r"(\S+)\n.*Status.*\n.*Type.*\n.*\(([\d.]+)%\)", text)
    return [(name, float(percent) / 100) for name, percent in rows]


def listed_vmids(text: str) -> list[int]:
    return [int(vmid) for vmid in re.findall(r"\(ID: (\d+)\)", text)]


def listed_running(text: str, kind: str) -> list[Guest]:
    rows = re.findall(r"\(ID: (\d+)\)\n.*RUNNING\n.*Node: (\S+)\n(?:.*CPU.*\n)+.*Memory: (\S+ \S+)", text)
    return [Guest(int(vmid), node, kind, size_of(memory)) for vmid, node, memory in rows]


def running_in(rows: list[dict[str, Any]]) -> list[Guest]:
    """From Proxmox's own rows, like the next two."""
    return [Guest(r["vmid"], r["node"], r["type"], r.get("mem", 0)) for r in rows if r["status"] == "running"]


def backups_in(rows: list[dict[str, Any]]) -> list[Backup]:
    return [Backup(row.get("volid", ""), row.get("vmid", 0), row["ctime"], row.get("size", 0)) for row in rows]


def peak_in(rows: list[dict[str, Any]]) -> tuple[float, float]:
    row = max(rows, key=lambda row: row.get("cpu", 0))
    return row["cpu"], row["time"]
