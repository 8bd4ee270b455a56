"""Failures that Proxmox reports inside an answer with status 200. Each function gives the text, or None."""

import re
from typing import Any

from pve_steward.errors import some

MONITOR_FAILURE = re.compile(r"(Error|ERROR|unknown command): ")


def of_agent(answer: Any) -> str | None:
    """The agent's own refusal, as when the guest has turned that command off or its file systems are frozen."""
    match answer:
        case {"result": {"error": {"desc": reason}}}:
            return f"The guest's agent refused: {reason}"
    return None


def of_monitor(answer: Any) -> str | None:
    return (
        f"QEMU's monitor said: {answer.strip()}" if isinstance(answer, str) and MONITOR_FAILURE.match(answer) else None
    )


def of_batch(answer: Any) -> str | None:
    """Each request has a status of its own, and a failure does not stop the later ones."""
    rows = answer if isinstance(answer, list) else []
    failed = [
        f"[{number}] {str(row.get('message')).strip()}"
        for number, row in enumerate(rows, 1)
        if isinstance(row, dict) and str(row.get("status")) != "200"
    ]
    return f"{len(failed)} of {len(rows)} requests failed, and the others were run: {some(failed)}" if failed else None
