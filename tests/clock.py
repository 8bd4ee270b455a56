"""The tests' one clock. The product, the simulator and the event loop all read it, through `time`.

While the loop works, the clock stands still. When everything waits, it jumps to the next timer. So a test may wait for
an hour at no cost, and a busy machine changes nothing.

What happens outside the loop takes real time, and the clock then runs with it: while a script is in its sandbox, and
from the moment that a test opens a socket or starts a thread or a process. `skip` works there too.
"""

import asyncio
import selectors
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from pve_steward.scripting.sandbox import Sandbox

real_time, real_monotonic = time.time, time.monotonic
TICK = 1e-6


class Clock:
    def __init__(self, start=None):
        self._wall_ahead = (start or real_time()) - real_monotonic()
        self._ahead = 0.0
        self._stopped_at = None
        self._reasons_to_run = 1  # No loop is at work yet.

    def monotonic(self):
        if self.is_running:
            return real_monotonic() + self._ahead
        self._ahead += TICK  # What happens later has a later time.
        return self._stopped_at + self._ahead

    def time(self):
        return self.monotonic() + self._wall_ahead

    def skip(self, seconds):
        self._ahead += seconds

    def set_date(self, timestamp):
        """As an administrator does: no time passes, and no timer fires."""
        self._wall_ahead = timestamp - self.monotonic()

    @property
    def is_running(self):
        return self._stopped_at is None

    def start(self):
        """It runs with real time until each `start` has had its `stop`."""
        self._reasons_to_run += 1
        self._start_or_stop()

    def stop(self):
        self._reasons_to_run -= 1
        self._start_or_stop()

    def _start_or_stop(self):
        if self._reasons_to_run and not self.is_running:
            self._ahead -= real_monotonic() - self._stopped_at
            self._stopped_at = None
        elif not self._reasons_to_run and self.is_running:
            self._stopped_at = real_monotonic()

    @contextmanager
    def installed(self):
        run_script = Sandbox.run

        async def run_in_real_time(sandbox, code):
            self.start()
            try:
                return await run_script(sandbox, code)
            finally:
                self.stop()

        with (
            patch.object(time, "time", self.time),
            patch.object(time, "monotonic", self.monotonic),
            patch.object(Sandbox, "run", run_in_real_time),
        ):
            yield self

    def new_loop(self):
        return _SkippingLoop(self)


def run(work, start=None):
    """`asyncio.run` on a clock of its own, which begins at the time `start`."""
    with Clock(start).installed() as clock, asyncio.Runner(loop_factory=clock.new_loop) as runner:
        return runner.run(work)


async def skip(seconds):
    """Moves the running loop's clock at once, even in real time, and lets the timers fire that are then due."""
    asyncio.get_running_loop().clock.skip(seconds)
    await asyncio.sleep(TICK)


async def until(condition, seconds=60):
    """Only a failing test waits for all of `seconds`."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def register(self, fileobj, events, data=None):
        if self.get_map():  # The first is the loop's own, through which it is woken.
            self._clock.start()
        return super().register(fileobj, events, data)

    def select(self, timeout=None):
        if self._clock.is_running or timeout is None:
            return super().select(timeout)
        events = super().select(0)
        if not events:
            self._clock.skip(timeout)
        return events


class _SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(_SkippingSelector(clock))
        self.clock = clock

    def run_forever(self):
        self.clock.stop()
        try:
            super().run_forever()
        finally:
            self.clock.start()

    def run_in_executor(self, *arguments):
        self.clock.start()
        return super().run_in_executor(*arguments)

    async def subprocess_exec(self, *arguments, **options):
        if sys.platform == "win32":
            pytest.skip("on Windows, an event loop with a selector starts no processes")
        self.clock.start()
        return await super().subprocess_exec(*arguments, **options)
