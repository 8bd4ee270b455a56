"""Arguments that pruning, scheduling and deleting backups share."""

from typing import Annotated, Any

from pve_steward.pve.backups.decisions.retention import PERIODS
from pve_steward.toolkit.arguments import about

KeepLast = Annotated[int, about("Newest to keep", ge=0, le=100_000)]
KeepHourly = Annotated[int, about("Hours to keep", ge=0, le=100_000)]
KeepDaily = Annotated[int, about("Days to keep", ge=0, le=100_000)]
KeepWeekly = Annotated[int, about("Weeks to keep", ge=0, le=100_000)]
KeepMonthly = Annotated[int, about("Months to keep", ge=0, le=100_000)]
KeepYearly = Annotated[int, about("Years to keep", ge=0, le=100_000)]
IncludeLast = Annotated[bool, about("Even a guest's last backup")]


def given_rules(*counts: int | None) -> dict[str, Any]:
    """From keep_last to keep_yearly, by name."""
    return {rule: number for rule, number in zip(PERIODS, counts, strict=True) if number is not None}
