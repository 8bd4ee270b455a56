"""Work that goes on after its request was answered."""

import inspect
import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from .clock import Clock
from .errors import ApiError
from .faults import Fault

Steps = Generator[float, None, None]
# A plain function runs when the task's time is up. A generator starts at once, and `yield n` lets n times
# `task_seconds` pass; a stop or an injected failure is raised at a yield. ApiError becomes the verdict.
Work = Callable[["Task"], Steps | None]


@dataclass(eq=False)
class Task:
    node: str
    type: str
    id: str
    user: str
    pid: int
    starttime: int
    endtime: int | None = None
    status: str | None = None  # the verdict, once it has ended
    log: list[str] = field(default_factory=list)
    warnings: int = 0
    pace: float = 0.0

    @property
    def pstart(self) -> int:
        return self.pid * 57

    @property
    def upid(self) -> str:
        numbers = f"{self.pid:08X}:{self.pstart:08X}:{self.starttime:08X}"
        return f"UPID:{self.node}:{numbers}:{self.type}:{self.id}:{self.user}:"

    @property
    def running(self) -> bool:
        return self.status is None

    @property
    def failed(self) -> bool:
        return self.status is not None and self.status != "OK" and not self.status.startswith("WARNINGS: ")

    def warn(self, line: str) -> None:
        self.log.append(f"WARN: {line}")
        self.warnings += 1

    def end(self, time: float, error: str | None = None) -> None:
        self.endtime = int(time)
        if error:
            self.status = error.replace("\n", " ")
        elif self.warnings:
            self.status = f"WARNINGS: {self.warnings}"
        else:
            self.status = "OK"
        self.log.append(f"TASK ERROR: {self.status}" if error else f"TASK {self.status}")


class Tasks(dict[str, Task]):
    """Every task by UPID, oldest first."""

    def __init__(self, clock: Clock, pace: Callable[[], float]) -> None:
        self._clock = clock
        self._pace = pace
        self._pids = itertools.count(0x1000)
        self._running: dict[Task, Steps] = {}

    def running(self) -> list[Task]:
        return list(self._running)

    def record(self, node: str, type: str, id: str, user: str, starttime: float) -> Task:
        """Lists a task that does nothing by itself. `Task.end` makes it history."""
        task = Task(node, type, id, user, next(self._pids), int(starttime))
        self[task.upid] = task
        return task

    def start(self, node: str, type: str, id: str, user: str, work: Work, fault: Fault | None = None) -> Task:
        fault = fault or Fault()
        task = self.record(node, type, id, user, self._clock.now())
        task.pace = self._pace() if fault.task_seconds is None else fault.task_seconds
        self._running[task] = _steps(task, work, fault)
        self._advance(task)
        return task

    def stop(self, task: Task, verdict: str = "received interrupt") -> None:
        if task in self._running:
            self._step(task, ApiError(verdict))
        if task.running:
            self._end(task, verdict)

    def hurry(self, task: Task) -> None:
        while task in self._running:
            self._step(task)

    def _advance(self, task: Task) -> None:
        if task in self._running and (units := self._step(task)) is not None:
            self._clock.after(units * task.pace if units else 0, lambda: self._advance(task))

    def _step(self, task: Task, interruption: ApiError | None = None) -> float | None:
        steps = self._running[task]
        try:
            return steps.throw(interruption) if interruption else next(steps)
        except StopIteration:
            self._end(task, None)
        except ApiError as error:
            self._end(task, error.message)
        return None

    def _end(self, task: Task, error: str | None) -> None:
        self._running.pop(task, None)
        task.end(self._clock.now(), error)


def _steps(task: Task, work: Work, fault: Fault) -> Steps:
    def after_its_time() -> Steps:
        yield 1
        yield from work(task) or ()

    steps = work(task) if inspect.isgeneratorfunction(work) else after_its_time()
    assert steps is not None
    if fault.task_error:
        failure = ApiError(fault.task_error)
        try:
            yield next(steps, 1)
        except ApiError as interruption:
            failure = interruption
        task.log += fault.task_log
        steps.throw(failure)
        raise failure
    yield from steps
    task.log += fault.task_log
    for line in fault.task_warnings:
        task.warn(line)
