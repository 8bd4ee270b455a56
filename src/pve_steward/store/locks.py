"""A process holds a file lock for each job that it runs, and for each plan that it keeps in memory.

The system frees a lock however the process ends, which tells a dead job from a live one.
"""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from pve_steward.errors import StewardError
from pve_steward.store.database import Store

if TYPE_CHECKING:
    from filelock import BaseFileLock


def take(store: Store, record_id: str) -> "BaseFileLock | None":
    """None if it is held, by this process too."""
    from filelock import FileLock, Timeout

    lock = FileLock(store.private_folder("locks") / record_id, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    except OSError as error:
        raise StewardError("store_unavailable", f"Cannot lock a job: {error}.", "Check the state folder.") from None
    return lock


def give_up(lock: "BaseFileLock") -> None:
    """Its job has its final record, or none, so whoever takes the lock next only reads."""
    lock.release()
    with contextlib.suppress(OSError):
        Path(lock.lock_file).unlink()


def abandon(lock: "BaseFileLock") -> None:
    """Its job is unfinished. The file stays, as after a crash, so that the next call finds the job."""
    lock.release()
    # On some systems, releasing removes the file.
    with contextlib.suppress(OSError):
        Path(lock.lock_file).touch()


def is_held(store: Store, record_id: str) -> bool:
    lock = take(store, record_id)
    if lock:
        give_up(lock)
    return lock is None


def locked_jobs(store: Store) -> list[str]:
    """Those that run, or whose process died. This does not open the store, so every call can afford it."""
    try:
        return [path.name for path in (store.folder / "locks").glob("j*")]
    except OSError:
        return []
