"""What a section hands back, and its Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass
class Goal:
    measure: str
    goal: str
    measured: str
    met: bool | None  # None if it could not be measured


@dataclass
class Report:
    goals: list[Goal] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def goal(self, measure: str, goal: str, measured: str, met: bool | None) -> None:
        self.goals.append(Goal(measure, goal, measured, met))

    def table(self, title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.parts.append(f"### {title}\n\n{note}\n\n{_table(header, rows)}")

    def __str__(self) -> str:
        verdicts = {True: "met", False: "**not met**", None: "not measured"}
        rows = [(goal.measure, goal.goal, goal.measured, verdicts[goal.met]) for goal in self.goals]
        return "\n\n".join(["### Goals", _table(("Measure", "Goal", "Measured", "Verdict"), rows), *self.parts])


def ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:,.0f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
        return "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])
