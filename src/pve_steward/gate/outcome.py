"""A plan or a job as the answer of a tool."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from pve_steward.config.settings import Risk
from pve_steward.errors import ErrorDict, Retry, abridge, shorten, some
from pve_steward.gate.plan import Plan, Progress, Reviewed, Step
from pve_steward.gate.records import JobRecord
from pve_steward.gate.showing import fits_a_prompt, phrase_of, step_lines
from pve_steward.units import one_line

Status = Literal[
    "planned", "needs_confirmation", "declined", "unchanged", "running", "done", "failed", "partial", "unknown"
]
FAILED: tuple[Status, ...] = ("failed", "partial", "unknown")
SHOWN_STEPS = 10
SAMPLED_STEPS = 3
SHOWN_PROBLEMS = 50
SHOWN_WARNINGS = 20
SHOWN_RESULTS = 50


class Change(Struct, omit_defaults=True):
    status: Status
    summary: str
    risk: Risk
    steps: list[str]
    plan_id: str | None = None
    confirm: str | None = None
    job_id: str | None = None
    next: str | None = None
    expected: dict[str, Any] = {}
    """A plan's figures. They become the `result` only once it is done."""
    result: dict[str, Any] = {}
    warnings: list[str] = []
    error: ErrorDict | None = None


def of_plan(status: Status, reviewed: Reviewed, plan_id: str | None = None, **fields: Any) -> Change:
    """Shows the whole plan, since the user may approve it on this answer alone.

    A plan that is too long for a prompt is cut here, and can then only be approved by the operator.
    """
    plan = reviewed.plan
    steps = step_lines(reviewed)
    warnings = [one_line(warning) for warning in plan.warnings]
    if not fits_a_prompt(reviewed):
        steps = _capped(steps, SAMPLED_STEPS, f'get_job("{plan_id}") lists them' if plan_id else "none was sent")
        warnings = _capped(warnings, SHOWN_WARNINGS, "narrow the selection to see them")
    if len(steps) == 1 and steps[0] in phrase_of(reviewed):
        steps = []
    return Change(
        status, phrase_of(reviewed), reviewed.risk, steps, plan_id, expected=plan.facts, warnings=warnings, **fields
    )


def of_job(job: JobRecord) -> Change:
    plan = job.reviewed.plan
    pairs = list(zip(plan.steps, job.progress, strict=True))
    problems = [(step, progress) for step, progress in pairs if progress.status in ("failed", "unknown")]
    rest = [(step, progress) for step, progress in pairs if progress.status not in ("failed", "unknown")]
    if job.status == "done" and (_says_it_all(plan) or len(pairs) > SHOWN_STEPS):
        rest = [(step, progress) for step, progress in rest if progress.detail]
    more = f'get_job("{job.id}") lists them'
    steps = _capped([_line(*pair) for pair in problems], SHOWN_PROBLEMS, more, abridge)
    steps += _sample([_line(*pair) for pair in rest], more)
    # The plan's warnings stay: where no approval was needed, this is the first time that they are shown.
    warnings = _capped(plan.warnings, SHOWN_WARNINGS, "narrow the selection to see them")
    change = Change(job.status, phrase_of(job.reviewed), job.reviewed.risk, steps, job_id=job.id, warnings=warnings)
    change.result = result_of(job)
    if job.status == "running":
        change.next = f'{tally(job)}. get_job("{job.id}", wait_seconds=45) follows it.'
    elif job.status in FAILED:
        change.error = _error_of(job, [progress for _, progress in problems])
    return change


def _error_of(job: JobRecord, problems: list[Progress]) -> ErrorDict:
    """Tells the first problem, and what the chains that broke off have left behind."""
    first = problems[0] if problems else Progress(code="cancelled", detail="Not all steps were sent.")
    pairs = list(zip(job.reviewed.plan.steps, job.progress, strict=True))
    broken_chains = {step.chain for step, progress in pairs if progress.status != "done"}
    done = [step for step, progress in pairs if progress.status == "done"]
    left_behind = [step.leaves for step in done if step.leaves and step.chain in broken_chains]
    message = f"{tally(job)}. {first.detail}" if len(pairs) > 1 else first.detail
    retry: Retry = "later" if problems and all(problem.is_temporary for problem in problems) else "after_fix"
    return {
        "code": first.code or "internal_error",
        "message": f"{message.rstrip('.')}. {some(left_behind)}" if left_behind else message,
        "retry": "no" if job.status == "unknown" else retry,
        "next": first.next or f'control_job("{job.id}", "retry") plans what is left.',
    }


def tally(job: JobRecord) -> str:
    counts = Counter(progress.status for progress in job.progress)
    return ", ".join(f"{total} {status}" for status, total in counts.items())


def result_of(job: JobRecord) -> dict[str, Any]:
    # The plan's figures say what was intended, which only a finished job bears out.
    result = dict(job.reviewed.plan.facts) if job.status == "done" else {}
    joined: dict[str, list[Any]] = {}
    for progress in job.progress:
        for name, value in progress.result.items():
            if isinstance(value, list):
                joined.setdefault(name, []).extend(value)
            else:
                result[name] = value
    for name, values in joined.items():
        more = len(values) - SHOWN_RESULTS
        result[name] = [*values[:SHOWN_RESULTS], f"… and {more} more"] if more > 0 else values
    return result


def _says_it_all(plan: Plan) -> bool:
    """Whether the summary leaves the steps nothing to add."""
    return len(plan.steps) == 1 and plan.steps[0].summary in plan.summary


def _sample(lines: list[str], where: str) -> list[str]:
    """A short list is shown whole. Of a long one, a few lines tell as much as ten."""
    return _capped(lines, SHOWN_STEPS if len(lines) <= SHOWN_STEPS else SAMPLED_STEPS, where)


def _line(step: Step, progress: Progress) -> str:
    return f"{progress.status}: {step.summary}" + (f": {progress.detail}" if progress.detail else "")


def _capped(lines: list[str], limit: int, where: str, cut: Callable[[str, int], str] = shorten) -> list[str]:
    shown = [cut(one_line(line), 2000 if len(lines) < 5 else 400) for line in lines[:limit]]
    return [*shown, f"… and {len(lines) - limit} more; {where}"] if len(lines) > limit else shown
