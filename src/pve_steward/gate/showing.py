"""What an approver reads: every step above `safe`, the worst first, and every warning. Nothing is cut."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pve_steward.config.settings import Risk
from pve_steward.errors import shorten
from pve_steward.gate.access import RISK_ORDER, highest
from pve_steward.gate.plan import DeletedBackup, Reviewed
from pve_steward.units import count, id_ranges, one_line
from pve_steward.wire.paths import node_of

PROMPT_CHARACTERS = 8000
PHRASE_CHARACTERS = 1000
UNGROUPED_STEPS = 10
SAFE_LINES = 10
NAMED_GUESTS = 40
CALLS_IN_A_SHORT_SCRIPT = 3


class Line(NamedTuple):
    text: str
    risk: Risk
    guests: Mapping[int, str]


def phrase_of(reviewed: Reviewed) -> str:
    return shorten(one_line(reviewed.plan.summary), PHRASE_CHARACTERS)


def fits_a_prompt(reviewed: Reviewed) -> bool:
    return len(question_text(reviewed, "")) <= PROMPT_CHARACTERS


def fits_a_phrase(reviewed: Reviewed) -> bool:
    return len(reviewed.plan.summary) <= PHRASE_CHARACTERS and fits_a_prompt(reviewed)


def question_text(reviewed: Reviewed, target: str) -> str:
    """Each line starts with our own words, so that text from the cluster cannot forge a line of the prompt."""
    lines = [
        f"Approve this {reviewed.risk} change on {target}: {phrase_of(reviewed)}?",
        *(f"- {line}" for line in step_lines(reviewed)),
        *(f"Note: {one_line(warning)}" for warning in reviewed.plan.warnings),
    ]
    return "\n".join(lines)


def step_texts(reviewed: Reviewed) -> list[str]:
    """Each step's summary, with the guests that it concerns and that the plan would otherwise not name."""
    plan = reviewed.plan
    texts = []
    # A guest that a warning names need not be named again. In a script that warning may be about another call.
    warned = " ".join(plan.warnings) if len(plan.calls) <= 1 else ""
    for step, judged in zip(plan.steps, reviewed.judged, strict=True):
        owner = judged.deletes.vmid if judged.deletes else None  # A backup's name holds its guest's ID.
        unnamed = {
            vmid: label
            for vmid, label in judged.guests.items()
            if label not in step.summary and label not in warned and vmid != owner
        }
        also = f"; reaches {_names(unnamed)}" if unnamed and judged.risk != "safe" else ""
        texts.append(one_line(step.summary + also))
    return texts


def step_lines(reviewed: Reviewed) -> list[str]:
    """A short plan has a line for each step. In a longer one, alike steps share a line."""
    texts = step_texts(reviewed)
    lines = [Line(text, judged.risk, judged.guests) for text, judged in zip(texts, reviewed.judged, strict=True)]
    if len(lines) > UNGROUPED_STEPS:
        lines = _grouped(_with_backups_summed_up(reviewed, lines))
    elif len(reviewed.plan.calls) > 1:
        # The worst comes first, so the order in which a script's steps run must be told.
        lines = [line._replace(text=f"step {number}: {line.text}") for number, line in enumerate(lines, 1)]
    safe = [line.text for line in lines if line.risk == "safe"]
    if len(safe) > SAFE_LINES:
        safe[SAFE_LINES:] = [f"… and {len(safe) - SAFE_LINES} more, all safe"]
    return [line.text for line in _worst_first(lines) if line.risk != "safe"] + safe


def script_summary(reviewed: Reviewed) -> str:
    """The phrase of a plan of several calls. It holds every call above `safe`."""
    plan = reviewed.plan
    if len(plan.calls) <= CALLS_IN_A_SHORT_SCRIPT:
        return "; ".join(call.summary for call in plan.calls)
    lines = [Line(call.summary, "safe", {}) for call in plan.calls]
    for step, judged in zip(plan.steps, reviewed.judged, strict=True):
        text, risk, guests = lines[step.call]
        lines[step.call] = Line(text, highest(risk, judged.risk), {**guests, **judged.guests})
    risky = [line for line in lines if line.risk != "safe"]
    if not risky:
        return f"{len(lines)} safe changes, first {lines[0].text}"
    rest = [count(len(lines) - len(risky), "safe change")] if len(risky) < len(lines) else []
    return "; ".join([*(line.text for line in _worst_first(_grouped(risky))), *rest])


def _worst_first(lines: Iterable[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: -RISK_ORDER.index(line.risk))


def _names(guests: Mapping[int, str]) -> str:
    if len(guests) <= NAMED_GUESTS:
        return ", ".join(guests[vmid] for vmid in sorted(guests))
    return f"the {len(guests)} guests {', '.join(id_ranges(guests))}"


def _grouped(lines: Iterable[Line]) -> list[Line]:
    """Lines that differ only in their guest become one."""
    alike: defaultdict[tuple[Risk, str, str], dict[int, str]] = defaultdict(dict)
    for text, risk, guests in lines:
        labels = list(guests.values())
        if len(labels) == 1 and text.count(labels[0]) == 1:
            before, _, after = text.partition(labels[0])
            alike[risk, before, after].update(guests)
        else:
            alike[risk, text, ""] = {}
    return [Line(before + _names(guests) + after, risk, guests) for (risk, before, after), guests in alike.items()]


def _with_backups_summed_up(reviewed: Reviewed, lines: list[Line]) -> list[Line]:
    """Many deleted backups are told by storage: whose they are, how many, and from when."""
    others: list[Line] = []
    labels: dict[int, str] = {}
    dated: list[tuple[DeletedBackup, str | None]] = []
    for step, judged, line in zip(reviewed.plan.steps, reviewed.judged, lines, strict=True):
        if judged.deletes and judged.deletes.day:
            dated.append((judged.deletes, node_of(step.path)))
            labels.update(line.guests)
        else:
            others.append(line)
    if len(dated) <= UNGROUPED_STEPS:
        return lines
    places = {(backup.storage, node) for backup, node in dated}
    names_suffice = len(places) == len({storage for storage, _ in places})
    days: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for backup, node in dated:
        days[backup.storage if names_suffice else f"{backup.storage} of {node}"][backup.vmid].append(str(backup.day))
    return [*(Line(_backups_text(place, own, labels), "destructive", {}) for place, own in days.items()), *others]


def _backups_text(place: str, days: Mapping[int, list[str]], labels: Mapping[int, str]) -> str:
    alike: defaultdict[tuple[int, str, str], dict[int, str]] = defaultdict(dict)
    for vmid, made in sorted(days.items()):
        alike[len(made), min(made), max(made)][vmid] = labels.get(vmid, str(vmid))
    parts = (
        f"{_names(guests)} {number}{' each' if len(guests) > 1 else ''} from {first} to {last}"
        for (number, first, last), guests in alike.items()
    )
    return f"delete {count(sum(map(len, days.values())), 'backup')} on {place}: {'; '.join(parts)}"
