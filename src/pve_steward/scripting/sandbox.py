"""Runs Python that nobody vouches for, in a process of its own and within limits. It can only call what it is given."""

import asyncio
import datetime
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal

from pve_steward.errors import ErrorCode, StewardError, shorten
from pve_steward.toolkit.results import encoded_size

CODE_CHARACTERS = 20_000
CPU_SECONDS = 3
WALL_SECONDS = 45
MEMORY_MIB = 128
CALLS = 500
OUTPUT_CHARACTERS = 30_000
ARGUMENT_CHARACTERS = 256 * 1024
ARGUMENTS_MIB = 8
"""Of all calls together. One list in the sandbox becomes a copy in the server for each call that is given it."""
ANSWER_MIB = 16
"""Of one call, as JSON. As objects it takes several times that, and would not fit into the sandbox."""
ANSWERS_MIB = 64
"""Of all calls together. The server builds each answer in its own memory, which the sandbox does not count."""
CALLS_AT_ONCE = 16
DEPTH = 32

Host = Callable[[str, list[Any], dict[str, Any]], Awaitable[Any]]

# Monty reads a top-level comprehension's variable as the builtin of that name, unless the name is also a global.
SHADOWABLE = (
    "id type all any bin bool bytes dict filter format hash hex int iter len list map max min next object open "
    "property range round set slice str sum zip"
).split()
PRELUDE = "; ".join(f"{name} = {name}" for name in SHADOWABLE)

CURES = {
    "TimeoutError": f"A script may compute for {CPU_SECONDS} s. Look for an endless loop.",
    "MemoryError": f"A script may hold {MEMORY_MIB} MiB and print {OUTPUT_CHARACTERS} characters. Keep less.",
    "RecursionError": "Use a loop.",
    "ModuleNotFoundError": "There is no network or file; json, re, math, datetime and collections can be imported.",
    "NameError": "Tools are plain async functions; search_api(name) gives a signature.",
}


def too_much(message: str, next: str) -> StewardError:
    return StewardError("script_limit", message, next)


class Sandbox:
    """One run. A `StewardError` from `host` reaches the script as a ValueError."""

    def __init__(self, names: Iterable[str], host: Host) -> None:
        self.calls: Counter[str] = Counter()
        self.cancelled = 0
        self.printed = ""
        self._names = names
        self._host = host
        self._running: set[asyncio.Task[Any]] = set()
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)
        self._deadline = asyncio.timeout(WALL_SECONDS)
        self._is_over = False
        self._argument_bytes = 0
        self._answer_bytes = 0
        self._broken_limit: StewardError | None = None

    async def run(self, code: str) -> Any:
        """The value of its last expression, as JSON."""
        if len(code) > CODE_CHARACTERS:
            raise too_much(f"A script has at most {CODE_CHARACTERS} characters.", "Shorten it.")
        try:
            async with self._deadline:
                value = await self._feed(code)
        except TimeoutError:
            if self._broken_limit:
                raise self._broken_limit from None
            raise too_much(f"The script ran for more than {WALL_SECONDS} s.", "Overlap calls, or do less.") from None
        finally:
            await self._cancel_calls()
        return as_json(value, OUTPUT_CHARACTERS - len(self.printed), "The result")

    async def _feed(self, code: str) -> Any:
        try:
            import pydantic_monty as monty
        except ImportError:
            message = "The sandbox, pydantic-monty, is not installed; it has no build for Windows on ARM."
            raise StewardError("unsupported", message, "Call the other tools directly.", "no") from None

        limits = monty.ResourceLimits(
            max_feed_duration_secs=CPU_SECONDS, max_memory=MEMORY_MIB << 20, max_suspensions=10 * CALLS
        )
        # Only on Linux can Monty count CPU time. Its wall clock also stands still while a script waits for a call.
        clock: Literal["cpu", "wall"] = "cpu" if sys.platform == "linux" else "wall"
        printed = monty.CollectString(OUTPUT_CHARACTERS)
        functions = {name: self._function(name) for name in self._names}
        try:
            async with (
                monty.AsyncMonty(max_processes=1, request_timeout=WALL_SECONDS, execution_clock=clock) as pool,
                pool.checkout(limits=limits) as box,
            ):
                await box.feed_run(PRELUDE)
                return await box.feed_run(code, external_lookup=functions, print_callback=printed)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            frames, text = error.traceback(), shorten(error.display("type-msg"), 1200)
            line = f"Line {frames[-1].line}: " if frames else ""
            last_words = f" It had printed: {printed.output[-500:]}" if printed.output else ""
            kind = text.partition(":")[0]
            error_code: ErrorCode = (
                "script_limit" if kind in ("TimeoutError", "MemoryError", "RecursionError") else "script_error"
            )
            raise StewardError(
                error_code, line + text + last_words, CURES.get(kind, "Mend it; nothing was planned.")
            ) from None
        except monty.MontyError as error:
            next = f"A script may use {CPU_SECONDS} s of CPU and {MEMORY_MIB} MiB. Do less."
            raise too_much(f"The sandbox was stopped: {shorten(str(error))}", next) from None
        finally:
            self.printed = printed.output

    def _function(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def call(*positional: Any, **named: Any) -> Any:
            self.calls[name] += 1
            if self.calls.total() > CALLS:
                next = "Use a tool that covers many guests in one call, or split the work."
                self._end(too_much(f"The script made more than {CALLS} calls.", next))
            self._cancel_if_over()
            task = asyncio.current_task()
            assert task
            self._running.add(task)
            try:
                # Checked before the call waits for a slot, so that no oversize argument waits with it.
                arguments = self._take_arguments([positional, named])
                self._cancel_if_over()
                async with self._slots:
                    answer = await self._host(name, *arguments)
                self._count_answer(answer)
                self._cancel_if_over()
                return answer
            except StewardError as error:
                error.__traceback__ = None  # Its frames hold the arguments or the answer that was too large.
                raise ValueError(f"{name}: {error.code}: {error.message} {error.next}") from None
            finally:
                self._running.discard(task)
                # The sandbox keeps each failed call's error, and with it this frame.
                positional, named, answer = (), {}, None

        return call

    def _take_arguments(self, given: list[Any]) -> Any:
        size = ARGUMENT_CHARACTERS  # What a refused call counts for.
        try:
            arguments = as_json(given, ARGUMENT_CHARACTERS, "A call")
            size = encoded_size(arguments)
            return arguments
        finally:
            self._argument_bytes += size
            if self._argument_bytes > ARGUMENTS_MIB << 20:
                message = f"The arguments of the script's calls came to more than {ARGUMENTS_MIB} MiB."
                self._end(too_much(message, "Pass less, or split the work."))

    def _count_answer(self, answer: Any) -> None:
        size = encoded_size(answer)
        self._answer_bytes += size
        if self._answer_bytes > ANSWERS_MIB << 20:
            next = "Read each list once and keep it, or narrow it with the tool's arguments."
            self._end(too_much(f"The answers to the script's calls came to more than {ANSWERS_MIB} MiB.", next))
        elif size > ANSWER_MIB << 20:
            raise too_much(f"Its answer is larger than {ANSWER_MIB} MiB.", "Narrow it with the tool's arguments.")

    def _end(self, broken_limit: StewardError) -> None:
        """Through the deadline, since the script could catch an exception."""
        if not self._is_over and not self._deadline.expired():
            self._deadline.reschedule(0)
            self._broken_limit = broken_limit
        self._is_over = True

    def _cancel_if_over(self) -> None:
        if self._is_over:
            self.cancelled += 1
            raise asyncio.CancelledError

    async def _cancel_calls(self) -> None:
        self._is_over = True
        running = list(self._running)
        self.cancelled += len(running)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def as_json(value: Any, room: int, what: str) -> Any:
    """Counts as it copies: a few shared lists, small in the sandbox, can stand for more than any memory holds."""
    limit = room

    def copy(item: Any, depth: int) -> Any:
        nonlocal room
        is_huge = isinstance(item, int) and item.bit_length() > 1000
        room -= 2 if isinstance(item, dict | list | tuple | set | frozenset) or is_huge else len(str(item)) + 3
        if room < 0 or depth > DEPTH or is_huge:
            message = f"{what} is larger than {limit} characters, or nested deeper than {DEPTH}."
            raise too_much(message, "Filter or sum up inside the script.")
        if isinstance(item, dict):
            return {str(copy(key, depth + 1)): copy(each, depth + 1) for key, each in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [copy(each, depth + 1) for each in item]
        if str(item).startswith("<coroutine external_future("):
            raise StewardError("script_error", f"{what} holds a call that was not awaited.", "Put `await` before it.")
        if isinstance(item, datetime.date):
            return item.isoformat()
        return item if item is None or isinstance(item, str | int | float) else str(item)

    return copy(value, 0)
