"""The lines by which a task tells how much it has copied."""

from collections.abc import Callable

from ..tasks import Steps, Task

Line = Callable[[int, int, int], str]
"""Is given the bytes copied, the bytes in all, and the seconds spent."""


def copying(task: Task, units: float, size: int, line: Line | None) -> Steps:
    """Takes as long as `yield units`. Containers are copied without such lines."""
    parts = 4 if line and task.pace else 1
    for part in range(1, parts + 1):
        yield units / parts
        if line and size:
            task.log.append(line(size * part // parts, size, int(task.pace * units * part / parts)))


def backup_line(done: int, size: int, seconds: int) -> str:
    rates = f"read: {_rate(done, seconds)}, write: {_rate(done, seconds)}"
    return f"INFO: {100 * done // size:3}% ({_bytes(done)} of {_bytes(size)}) in {_duration(seconds)}, {rates}"


def restore_line(done: int, size: int, seconds: int) -> str:
    return f"progress {100 * done // size}% (read {done} bytes, duration {seconds} sec)"


def image_line(done: int, size: int, seconds: int) -> str:
    return f"transferred {_bytes(done)} of {_bytes(size)} ({100 * done / size:.2f}%)"


def disk_line(key: str, *, is_in_use: bool) -> Line:
    def mirror_line(done: int, size: int, seconds: int) -> str:
        return f"mirror-{key}: {image_line(done, size, seconds)} in {_duration(seconds)}"

    return mirror_line if is_in_use else image_line


def memory_line(done: int, size: int, seconds: int) -> str:
    if done == size:
        return f"migration completed, transferred {_bytes(size)} VM-state"
    return f"migration active, transferred {_bytes(done)} of {_bytes(size)} VM-state, {_rate(done, seconds)}"


def download_line(done: int, size: int, seconds: int) -> str:
    megabytes = done / 2**20 / max(seconds, 1)
    return f"{done // 1024:6}K ........ ........ ........ ........{100 * done // size:3}% {megabytes:.1f}M {seconds}s"


def _bytes(size: float) -> str:
    power = next((power for power in (4, 3, 2, 1) if size >= 1024**power), 0)
    return f"{size / 1024**power:.1f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _rate(size: int, seconds: int) -> str:
    return f"{_bytes(size / max(seconds, 1))}/s"


def _duration(seconds: int) -> str:
    return f"{seconds // 60}m {seconds % 60}s" if seconds >= 60 else f"{seconds}s"
