"""Plans, jobs and the audit trail, in one SQLite file that several processes may share."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pve_steward.config.paths import why_closed
from pve_steward.errors import StewardError
from pve_steward.store.migrations import FORMAT, migrate

KEEP_PLANS_DAYS = 1
KEEP_JOBS_DAYS = 90


# The clock may be wrong, so age alone clears nothing: the rows of the days last written to always stay.
CLEAR_OLD = """
    DELETE FROM {table} WHERE {time} < :now - :days * 86400 AND date({time}, 'unixepoch') IN (
        SELECT date({time}, 'unixepoch') FROM {table} GROUP BY 1 ORDER BY max(rowid) DESC LIMIT -1 OFFSET :days + 1)"""


class Store:
    """Opened on first use, so that a server that only reads needs no state.

    With `read_only` it is for inspection: it is neither created nor migrated.
    """

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder = folder
        self.path = folder / "steward.db"
        self.lost_heads_path = folder / "lost-heads"
        self._read_only = read_only
        self._cleared_at = -math.inf
        self._open_files = ExitStack()
        self._files_as_opened: dict[Path, os.stat_result] = {}
        self._last_entry: sqlite3.Row | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Durable once it ends. It never spans an `await`, and one inside another joins the outer."""
        with self._reporting():
            if self._db.in_transaction:
                yield self._db
                return
            self._check_in_place()
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield self._db
                last_entry = _last_entry_of(self._db)
                self._db.commit()
            finally:
                self._db.rollback()
            self._last_entry = last_entry
            self._check_in_place()

    def query(self, sql: str, *values: Any) -> Iterator[sqlite3.Row]:
        with self._reporting():
            self._check_in_place()
            yield from self._db.execute(sql, values)

    def one(self, sql: str, *values: Any) -> sqlite3.Row | None:
        return next(iter(list(self.query(sql, *values))), None)

    def clear_old(self) -> None:
        """The audit trail is never cleared."""
        if time.monotonic() - self._cleared_at > 3600:
            now = time.time()
            with self.transaction() as db:
                db.execute(CLEAR_OLD.format(table="plans", time="expires"), {"now": now, "days": KEEP_PLANS_DAYS})
                db.execute(CLEAR_OLD.format(table="jobs", time="started"), {"now": now, "days": KEEP_JOBS_DAYS})
            self._cleared_at = time.monotonic()

    def check_integrity(self) -> None:
        """Reads the whole file."""
        with self._reporting():
            [verdict] = self._db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise self._damaged(verdict)
            for table in ("plans", "jobs", "steps", "audit"):
                if not self.one("SELECT 1 FROM sqlite_master WHERE name = ?", table):
                    raise self._damaged(f"it has no table of {table}")

    def lost_heads(self) -> set[str]:
        """Where the audit trail ended each time that a running server found its store gone."""
        with self._reporting():
            return set(self.lost_heads_path.read_text().split()) if self.lost_heads_path.exists() else set()

    def exists(self) -> bool:
        with self._reporting():
            return self.path.exists()

    def was_never_made(self) -> bool:
        return not self.exists() and not self.lost_heads()

    def private_folder(self, name: str) -> Path:
        with self._reporting():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return self.folder / name

    def close(self) -> None:
        if "_db" in self.__dict__:
            # This is the last chance to leave word of a loss that no call has met.
            with suppress(StewardError, sqlite3.Error, OSError):
                self._check_in_place()
            del self._db
            self._open_files.close()

    @cached_property
    def _db(self) -> sqlite3.Connection:
        with ExitStack() as files:
            db = self._open_to_read(files) if self._read_only else self._open_to_write(files)
            self._open_files = files.pop_all()
        return db

    def _open_to_read(self, files: ExitStack) -> sqlite3.Connection:
        if not self.path.exists():
            next = "Check PVE_STEWARD_STATE_DIR. The first change makes one."
            if self.lost_heads():
                next = f"It was removed while in use. Put it back, or delete {self.lost_heads_path} to accept the loss."
            raise StewardError("not_found", f"There is no store at {self.path}.", next)
        db = self._connect(files)
        db.execute("PRAGMA query_only = ON")
        if self._format_of(db) == 0:
            raise self._damaged("it holds no tables")
        return db

    def _open_to_write(self, files: ExitStack) -> sqlite3.Connection:
        from filelock import FileLock

        locks = self.private_folder("locks")
        # Two processes that switch a new file to WAL at once fail without waiting.
        with FileLock(locks / "open", timeout=10):
            if not self.path.exists():
                # SQLite gives its journal files the mode of this one.
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            db = self._connect(files)
            found = self._format_of(db)
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            if found < FORMAT:
                migrate(db, found)
            self._last_entry = _last_entry_of(db)
            # If this file goes, so have the jobs' locks, and other processes take our jobs for dead.
            files.enter_context((locks / "in-use").open("a"))
            watched = (self.path, Path(f"{self.path}-wal"), locks / "in-use")
            self._files_as_opened = {path: path.stat() for path in watched}
        return db

    def _connect(self, files: ExitStack) -> sqlite3.Connection:
        db = files.enter_context(closing(sqlite3.connect(self.path, timeout=10, isolation_level=None)))
        db.row_factory = sqlite3.Row
        return db

    def _format_of(self, db: sqlite3.Connection) -> int:
        found: int = db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise StewardError(
                "store_too_new",
                f"{self.path} has format {found}, and this pve-steward reads up to format {FORMAT}.",
                "Upgrade pve-steward, or set PVE_STEWARD_STATE_DIR to another folder.",
            )
        return found

    def _check_in_place(self) -> None:
        """SQLite goes on writing to a file that was removed, where nobody will ever read it."""
        db, last = self._db, self._last_entry
        has_files = all(_is_still(path, opened) for path, opened in self._files_as_opened.items())
        if has_files and self.path.stat().st_size > 0 and (last is None or _has_entry(db, last)):
            return
        if last and last["hash"] not in self.lost_heads():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.lost_heads_path.open("a") as heads:
                heads.write(f"{last['hash']}\n")
        raise StewardError(
            "store_unavailable",
            f"The store in {self.folder} was removed or replaced while in use. No change is sent without its record.",
            "Stop the server, put its files back if you have them, and start it again.",
        )

    def _damaged(self, how: str) -> StewardError:
        return StewardError(
            "store_unavailable",
            f"The store {self.path} is damaged: {how}. No change is sent without its record.",
            "Stop the server, and restore the state folder from a backup, or move it aside to begin a new one.",
        )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(str(error)) from None
            why = why_closed(self.path) or error
            raise StewardError(
                "store_unavailable",
                f"Cannot use the store {self.path}: {why}. No change is sent without its record.",
                "Free space there, check its owner, or set PVE_STEWARD_STATE_DIR.",
            ) from None


def _last_entry_of(db: sqlite3.Connection) -> sqlite3.Row | None:
    row: sqlite3.Row | None = db.execute("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1").fetchone()
    return row


def _has_entry(db: sqlite3.Connection, entry: sqlite3.Row) -> bool:
    return db.execute("SELECT 1 FROM audit WHERE number = ? AND hash = ?", tuple(entry)).fetchone() is not None


def _is_still(path: Path, opened: os.stat_result) -> bool:
    """Whether the name still leads to the file that was opened."""
    try:
        return os.path.samestat(path.stat(), opened)
    except FileNotFoundError:
        return False
