"""Advice is written without knowing who gets it, so it may name a tool that this caller is refused."""

import re
from collections.abc import Collection
from typing import Any

TOOL_NAME = re.compile(r"\b[a-z]+(?:_[a-z]+)+\b")


def with_refusals_noted(result: dict[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """Says so wherever a warning, an error or a next step names one of the `refused` tools."""
    if not refused:
        return result
    result = _with_tables_noted(result, refused)
    if "warnings" in result:
        result["warnings"] = [_noted(warning, refused) for warning in result["warnings"]]
    if "next" in result:
        result["next"] = _noted(result["next"], refused)
    if (error := result.get("error")) and error["code"] != "access_denied":
        result["error"] = error | {part: _noted(error[part], refused) for part in ("message", "next")}
    return result


def _with_tables_noted(part: dict[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """A copy, with the column `next` noted in each table that it is or holds."""
    columns = part.get("columns")
    if isinstance(columns, list) and "next" in columns and "rows" in part:
        at = columns.index("next")
        return part | {"rows": [[*row[:at], _noted(row[at], refused), *row[at + 1 :]] for row in part["rows"]]}
    return {name: _with_tables_noted(item, refused) if isinstance(item, dict) else item for name, item in part.items()}


def _noted(text: Any, refused: Collection[str]) -> Any:
    named = [name for name in dict.fromkeys(TOOL_NAME.findall(str(text))) if name in refused]
    return f"{text} (Not enabled for you: {', '.join(named)}.)" if named else text
