"""Finds what was filed under a path template, such as "GET /nodes/{node}/status", from a real path."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

METHODS = ("GET", "POST", "PUT", "DELETE")
ANY = "{}"
HOLDS_SLASHES = ("{volume}", "{cidr}")
"""Placeholders that take all the rest of a path."""


@dataclass
class _Branch:
    """One segment of the templates."""

    below: "dict[str, _Branch]" = field(default_factory=dict)
    operation: str = ""
    """The one that ends here."""
    takes_the_rest: bool = False


class Routes(Generic[T]):
    """A look-up takes one step for each segment of the path, however many templates there are."""

    def __init__(self) -> None:
        self.by_operation: dict[str, T] = {}
        self._root = _Branch()
        self._fallbacks: list[tuple[list[str], T]] = []

    def add(self, operation: str, value: T) -> None:
        branch, segments = self._root, _segments(*operation.split(" "))
        for segment in segments:
            branch = branch.below.setdefault(ANY if segment.startswith("{") else segment, _Branch())
        if branch.operation:
            raise ValueError(f"{operation} is declared twice")
        branch.operation, branch.takes_the_rest = operation, segments[-1] in HOLDS_SLASHES
        self.by_operation[operation] = value

    def add_fallback(self, beginning: str, value: T) -> None:
        """For each request that begins so, and fits no template."""
        self._fallbacks.append((_segments(*beginning.split(" ")), value))

    def find(self, method: str, path: str) -> T | None:
        segments = _segments(method, path)
        if operation := _walk(self._root, segments, 0):
            return self.by_operation[operation]
        return next((value for beginning, value in self._fallbacks if _begins_with(segments, beginning)), None)

    def find_all(self, path: str) -> list[T]:
        return [value for method in METHODS if (value := self.find(method, path)) is not None]

    def values(self, method: str, path: str) -> dict[str, str]:
        """By the names of the placeholders."""
        segments = _segments(method, path)
        operation = _walk(self._root, segments, 0)
        template = _segments(*operation.split(" ")) if operation else []
        return {
            part[1:-1]: "/".join(segments[at:]) if part in HOLDS_SLASHES else segments[at]
            for at, part in enumerate(template)
            if part.startswith("{")
        }


def _segments(method: str, path: str) -> list[str]:
    return [method, *path.split("/")[1:]] if path != "/" else [method]


def _walk(branch: _Branch, segments: list[str], at: int) -> str:
    """A fixed segment is tried before a placeholder."""
    if at == len(segments) or branch.takes_the_rest:
        return branch.operation
    for key in (segments[at], ANY):
        if key in branch.below and (operation := _walk(branch.below[key], segments, at + 1)):
            return operation
    return ""


def _begins_with(segments: list[str], beginning: list[str]) -> bool:
    *whole, last = beginning
    if len(segments) <= len(whole) or not segments[len(whole)].startswith(last):
        return False
    return all(part == segment or part.startswith("{") for part, segment in zip(whole, segments, strict=False))
