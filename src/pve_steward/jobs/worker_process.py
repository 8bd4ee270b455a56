"""A server's end of its worker process, which goes on with approved jobs when the host ends the server."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any

import msgspec

from pve_steward.config.settings import Settings
from pve_steward.errors import StewardError
from pve_steward.jobs.messages import Reply, Request, as_line
from pve_steward.store.database import Store

IDLE_SECONDS = 300
LOG_FILE = "worker.log"


class WorkerGone(Exception):
    """It could not be started, or ended before it replied."""


class WorkerProcess:
    """It ends once its input is closed and its jobs are over. Only this end decides that, so no request is lost."""

    def __init__(self, command: Sequence[str], settings: Settings, store: Store) -> None:
        self._command = command
        self._settings = settings
        self._store = store
        self._process: subprocess.Popen[bytes] | None = None
        self._pipes_in_use = threading.Lock()
        self._idle_timer: asyncio.TimerHandle | None = None

    def warm_up(self) -> None:
        """Lets it start while a plan is still being made."""
        with contextlib.suppress(OSError, StewardError):
            self._started()

    async def ask(self, request: Request) -> Reply:
        """A worker that was killed while idle shows only now, so another is tried. No plan can be spent twice."""
        for _ in range(2):
            try:
                process = self._started()
                line = await asyncio.to_thread(self._exchange, process, as_line(request))
            except OSError:
                line = b""
            if line:
                reply = msgspec.json.decode(line, type=Reply)
                if reply.error:
                    raise StewardError(**reply.error)
                return reply
            self.let_go()
        raise WorkerGone

    def let_go(self) -> None:
        process, self._process = self._process, None
        if process:
            threading.Thread(target=self._close, args=[process], daemon=True).start()

    def _started(self) -> "subprocess.Popen[bytes]":
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.let_go)
        if self._process is None:
            # Not our standard error: a host waits until that is closed.
            log_path = self._store.private_folder("logs") / LOG_FILE
            with open(log_path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                self._process = _detached(self._command, log)
            # It forks and leaves at once, and would be a zombie until it is waited for.
            threading.Thread(target=self._process.wait, daemon=True).start()
            _write(self._process, as_line(self._settings))
        return self._process

    def _exchange(self, process: "subprocess.Popen[bytes]", line: bytes) -> bytes:
        assert process.stdout
        with self._pipes_in_use:
            if process.stdout.closed:
                return b""
            _write(process, line)
            return process.stdout.readline()

    def _close(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        with self._pipes_in_use, contextlib.suppress(OSError):
            process.stdout.close()
            process.stdin.close()


def _write(process: "subprocess.Popen[bytes]", line: bytes) -> None:
    assert process.stdin
    process.stdin.write(line)
    process.stdin.flush()


def _detached(command: Sequence[str], log: IO[bytes]) -> "subprocess.Popen[bytes]":
    """Outside our process group, which a host signals as a whole."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    if sys.platform == "win32":
        apart = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        # A host may keep us in a job object, and may forbid leaving it.
        with contextlib.suppress(PermissionError):
            return subprocess.Popen(command, creationflags=apart | subprocess.CREATE_BREAKAWAY_FROM_JOB, **pipes)
        return subprocess.Popen(command, creationflags=apart, **pipes)
    return subprocess.Popen(command, start_new_session=True, **pipes)
