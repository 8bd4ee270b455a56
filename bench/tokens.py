"""Counting tokens as o200k does."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import bpe_openai
import msgspec

DEFINITION_BUDGETS = {
    "default access": ({"PVE_STEWARD_ACCESS": "read"}, 3400),
    "full access": ({"PVE_STEWARD_ACCESS": "full"}, 8000),
    "compact": ({"PVE_STEWARD_ACCESS": "full", "PVE_STEWARD_TOOLS": "compact"}, 800),
}
_CHUNK = 100_000  # the library refuses input of several megabytes


@cache
def _encoding() -> Any:
    return bpe_openai.get_encoding("o200k_base")


def count(text: str) -> int:
    return sum(len(_encoding().encode(text[start : start + _CHUNK])) for start in range(0, len(text), _CHUNK))


def minified(value: object) -> str:
    return msgspec.json.encode(value).decode()


def count_definitions(tools: Iterable[Mapping[str, Any]]) -> int:
    """What a host shows the model of each tool."""
    return count(minified([{key: tool.get(key) for key in ("name", "description", "inputSchema")} for tool in tools]))
