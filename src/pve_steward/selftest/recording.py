"""Keeps a self-test's exchanges, and saves them for a bug report."""

import json
import os
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from urllib.parse import parse_qs

import httpx2

from pve_steward import __version__
from pve_steward.errors import invalid
from pve_steward.selftest.run import Disguise, Line
from pve_steward.toolkit.toolbox import Json
from pve_steward.wire.secrets import scrub


class Exchange(NamedTuple):
    request: httpx2.Request
    outcome: httpx2.Response | BaseException
    seconds: float


def open_private(path: Path) -> TextIO:
    """Before the test begins, so that a wrong path costs nothing."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        if sys.platform != "win32" and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.fchmod(descriptor, 0o600)  # The file may have existed.
    except OSError as error:
        raise invalid(f"Cannot write {path}: {error.strerror}.", "Give --record another file.") from None
    return os.fdopen(descriptor, "w", encoding="utf-8")


class Recording:
    """Nothing reaches the file before the end, since only a late answer may tell that an earlier word was a name."""

    def __init__(self, disguise: Disguise, secrets: Sequence[str]) -> None:
        self._disguise = disguise
        self._secrets = list(secrets)
        self._began = time.monotonic()
        self._events: list[tuple[float, Exchange | Line]] = []

    def add_exchange(self, request: httpx2.Request, outcome: httpx2.Response | BaseException, seconds: float) -> None:
        self._events.append((time.monotonic() - seconds, Exchange(request, outcome, seconds)))

    def add_line(self, line: Line) -> None:
        self._events.append((time.monotonic(), line))

    def save(self, file: TextIO) -> None:
        for _, event in self._events:
            if isinstance(event, Exchange):
                self._disguise.learn(*self._parts(event))
        file.write(json.dumps({"pve-steward": __version__}) + "\n")
        for moment, event in self._events:
            fields = self._of_exchange(event) if isinstance(event, Exchange) else self._of_line(event)
            file.write(json.dumps({"at": round(moment - self._began, 3), **fields}) + "\n")

    def _of_line(self, line: Line) -> Json:
        fields = {"check": line.name, "verdict": line.verdict}
        return fields | ({} if line.verdict == "ok" else {"text": self._text(line.text)})

    def _of_exchange(self, exchange: Exchange) -> Json:
        """Headers hold the login, and are never kept."""
        request, outcome, seconds = exchange
        fields: Json = {"seconds": round(seconds, 3), "method": request.method}
        fields |= self._disguise.exchange(*self._parts(exchange))
        if isinstance(outcome, BaseException):
            return fields | {"failure": type(outcome).__name__}
        reason = self._text(outcome.reason_phrase)
        return fields | {"status": outcome.status_code, "reason": reason, "bytes": len(outcome.content)}

    def _parts(self, exchange: Exchange) -> tuple[str, Json, Any]:
        """The path, the parameters, and the answer. One that is not JSON is left out."""
        request, outcome, _ = exchange
        form = parse_qs((request.content or request.url.query).decode(), keep_blank_values=True)
        params = {name: values[0] if len(values) == 1 else values for name, values in form.items()}
        answer = None
        if isinstance(outcome, httpx2.Response):
            try:
                answer = json.loads(scrub(outcome.text, self._secrets))
            except (ValueError, RecursionError):
                answer = None
        return request.url.path.removeprefix("/api2/json"), params, answer

    def _text(self, text: str) -> str:
        return self._disguise.text(scrub(text, self._secrets))
