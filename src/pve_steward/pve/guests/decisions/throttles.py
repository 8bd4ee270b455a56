"""A VM disk's bandwidth and IOPS limits, which Proxmox takes only in some combinations."""

import math
import re
from collections.abc import Mapping

from pve_steward.errors import invalid, shorten

LIMIT = re.compile(r"(mbps|iops)(_rd|_wr)?(_max)?|(bps|iops)(_rd|_wr)?_max_length")


def limit_changes(properties: Mapping[str, str], limits: Mapping[str, float]) -> dict[str, str | None]:
    """Zero clears a limit with its burst. A total limit and those for reading and writing replace each other."""
    cleared: list[str] = []
    given: dict[str, str] = {}
    for key, value in limits.items():
        if not LIMIT.fullmatch(key):
            raise invalid(f"'{shorten(key, 40)}' is not a limit.", "Use mbps or iops, each also with _rd, _wr or _max.")
        if not math.isfinite(value) or value < 0 or (value != int(value) and not key.startswith("mbps")):
            raise invalid(f"{key} cannot be {value:g}.", "Give a positive number, whole but for mbps, or 0 to clear.")
        if value:
            given[key] = f"{value:f}".rstrip("0").rstrip(".")
        for gone in _rivals(key) if value else [key]:
            cleared += _with_dependants(gone)
    if clash := given.keys() & set(cleared):
        raise invalid(f"{min(clash)} conflicts with another limit given.", "Limit the total, or reading and writing.")
    changes: dict[str, str | None] = {**dict.fromkeys(cleared), **given}
    kept = {key for key, value in {**properties, **changes}.items() if value is not None}
    for key in given:
        if (base := _rests_on(key)) and base not in kept:
            raise invalid(f"{key} needs {base}.", "Give both.")
    return changes


def _rivals(key: str) -> list[str]:
    if "_max" in key:
        return []
    total, _, direction = key.partition("_")
    return [total] if direction else [f"{total}_rd", f"{total}_wr"]


def _with_dependants(key: str) -> list[str]:
    if key.endswith("_length"):
        return [key]
    burst = key if key.endswith("_max") else f"{key}_max"
    return [key, burst, f"{burst.removeprefix('m')}_length"]


def _rests_on(key: str) -> str | None:
    if key.endswith("_length"):
        return re.sub("^bps", "mbps", key.removesuffix("_length"))
    return key.removesuffix("_max") if key.endswith("_max") else None
