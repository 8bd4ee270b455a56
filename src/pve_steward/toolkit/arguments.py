"""Arguments that many tools share. Every word here is paid for in every conversation."""

from typing import Annotated, Any

from msgspec import Meta

from pve_steward.gate.approval.verdicts import DEFAULT_WAIT_SECONDS


def about(description: str, **constraints: Any) -> Meta:
    """An argument's description, which states its format, range and default, and msgspec's constraints."""
    return Meta(description=description, **constraints)


DryRun = Annotated[bool, about("Only plan")]
WaitSeconds = Annotated[float, about(f"0-3600, default {DEFAULT_WAIT_SECONDS}", ge=0, le=3600)]
Limit = Annotated[int, about("1-500, default 50", ge=1)]
Cursor = Annotated[str, about("next_cursor")]
Sort = Annotated[str, about("Column; -x descends")]
