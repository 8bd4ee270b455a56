"""Advice is written without knowing who gets it, so it may name a tool that this caller is refused."""

import re
from collections.abc import Collection
from typing import Any

TOOL_NAME = re.compile(r"\b[a-z]+(?:_[a-z]+)+\b")


def with_refusals_noted(result: dict[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """Says so wherever a warning, an error or a next step names one of the `refused` tools."""

    def noted(text: Any) -> Any:
        named = [name for name in dict.fromkeys(TOOL_NAME.findall(str(text))) if name in refused]
        return f"{text} (Not enabled for you: {', '.join(named)}.)" if named else text

    if not refused:
        return result
    result = dict(result)
    if "warnings" in result:
        result["warnings"] = [noted(warning) for warning in result["warnings"]]
    if "next" in result:
        result["next"] = noted(result["next"])
    if (error := result.get("error")) and error["code"] != "access_denied":
        result["error"] = error | {"message": noted(error["message"]), "next": noted(error["next"])}
    if "next" in result.get("columns", ()):
        place = result["columns"].index("next")
        result["rows"] = [[*row[:place], noted(row[place]), *row[place + 1 :]] for row in result["rows"]]
    return result
