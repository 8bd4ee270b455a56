"""Is everything OK, and why won't this guest start?"""

from typing import Literal

from pve_steward.tools.results import Result, Table


class HealthReport(Result):
    verdict: Literal["ok", "warning", "critical", "unknown"]
    state: str | None = None
    """Of the guest that was asked about."""
    findings: Table | None = None
    """Severity (critical, warning or info), code, evidence and next step; the worst first."""
    unchecked: list[str] = []
    """What could not be checked, why, and the cure."""
    ignored: int = 0
