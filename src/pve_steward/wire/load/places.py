"""Places that all processes with one state folder share, such as a server and the worker process that runs its jobs.

A place is a file lock, so the system frees it however its process ends.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

GLANCE_SECONDS = 0.02


class Places:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    async def take(self, name: str, count: Callable[[], int], held: ExitStack) -> None:
        """Waits for one of the `count()` places of that name. Closing `held` frees it."""
        if self._folder is None:
            return
        stem = self._folder / quote(name, safe="")
        # Reads work without a state folder, and make none. The process then counts alone.
        with suppress(OSError), ExitStack() as head_of_line:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # Without a line, a process with much to ask would take each place back as soon as it had freed it.
            await _lock_one(lambda: [f"{stem}.line"], head_of_line)
            await _lock_one(lambda: [f"{stem}.{number}" for number in range(count())], held)


async def _lock_one(files: Callable[[], list[str]], held: ExitStack) -> None:
    from filelock import FileLock, Timeout

    while True:
        for file in files():
            with suppress(Timeout):
                held.enter_context(FileLock(file, mode=0o600, blocking=False, thread_local=False))
                return
        await asyncio.sleep(GLANCE_SECONDS)
