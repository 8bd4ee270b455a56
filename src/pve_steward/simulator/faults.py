"""Things that go wrong, given as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from random import Random
from typing import Literal


@dataclass(kw_only=True)
class Fault:
    """Strikes requests whose method and decoded path (without /api2/json) match the globs."""

    method: str = "*"
    path: str = "*"
    times: int | None = None  # None is for ever
    probability: float = 1.0

    status: int | None = None
    message: str = ""
    html: bool = False  # a proxy's error page; status 502 unless given
    body: bytes | None = None  # sent as it is; status 200 unless given
    delay: float = 0.0
    hang: bool = False
    drop: Literal["connect", "before", "after"] | None = None  # refused, or cut before or after acting
    after_acting: bool = False  # the request takes effect before the status, page, body, delay or hang

    task_error: str | None = None
    task_log: Sequence[str] = ()
    task_warnings: Sequence[str] = ()
    task_seconds: float | None = None  # this task's own pace; math.inf never ends

    hits: int = 0

    def strikes(self, method: str, path: str, random: Random) -> bool:
        if self.times is not None and self.hits >= self.times:
            return False
        if not (fnmatchcase(method, self.method) and fnmatchcase(path, self.path)):
            return False
        if random.random() >= self.probability:
            return False
        self.hits += 1
        return True
