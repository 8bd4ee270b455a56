"""Plans, jobs and the audit trail, in one SQLite file that several processes may share."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pve_steward.errors import StewardError

FORMAT = 1
KEEP_PLANS_SECONDS = 86400
KEEP_JOBS_SECONDS = 90 * 86400

SCHEMA = [
    """CREATE TABLE plans (
        id TEXT PRIMARY KEY, target TEXT NOT NULL, address TEXT NOT NULL, caller TEXT NOT NULL, client TEXT NOT NULL,
        state TEXT NOT NULL, approver TEXT NOT NULL, has_secrets INTEGER NOT NULL, expires REAL NOT NULL,
        summary TEXT NOT NULL, risk TEXT NOT NULL, body BLOB NOT NULL)""",
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY, plan_id TEXT NOT NULL UNIQUE, target TEXT NOT NULL, address TEXT NOT NULL,
        caller TEXT NOT NULL, status TEXT NOT NULL, cancelled INTEGER NOT NULL, started REAL NOT NULL, ended REAL,
        summary TEXT NOT NULL, body BLOB NOT NULL)""",
    """CREATE TABLE steps (
        job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE, number INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (job_id, number)) WITHOUT ROWID""",
    "CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE INDEX plans_by_expiry ON plans (expires)",
    "CREATE INDEX jobs_by_start ON jobs (started)",
]


class Store:
    """Opened on first use, so that a server that only reads needs no state."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "steward.db"
        self._cleared_at = 0.0

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Durable once it ends. It never spans an `await`, and one inside another joins the outer."""
        with self._reporting():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield self._db
                self._db.commit()
            finally:
                self._db.rollback()

    def query(self, sql: str, *values: Any) -> Iterator[sqlite3.Row]:
        with self._reporting():
            yield from self._db.execute(sql, values)

    def one(self, sql: str, *values: Any) -> sqlite3.Row | None:
        return next(iter(list(self.query(sql, *values))), None)

    def clear_old(self) -> None:
        """The audit trail is never cleared."""
        now = time.time()
        if now - self._cleared_at > 3600:
            with self.transaction() as db:
                db.execute("DELETE FROM plans WHERE expires < ?", (now - KEEP_PLANS_SECONDS,))
                db.execute("DELETE FROM jobs WHERE started < ?", (now - KEEP_JOBS_SECONDS,))
            self._cleared_at = now

    def private_folder(self, name: str) -> Path:
        with self._reporting():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return self.folder / name

    def close(self) -> None:
        if "_db" in self.__dict__:
            self.__dict__.pop("_db").close()

    @cached_property
    def _db(self) -> sqlite3.Connection:
        from filelock import FileLock

        # Two processes that switch a new file to WAL at once fail without waiting.
        with FileLock(self.private_folder("locks") / "open", timeout=10):
            if not self.path.exists():
                # SQLite gives its journal files the mode of this one.
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            db = sqlite3.connect(self.path, timeout=10, isolation_level=None)
            try:
                self._prepare(db)
            except BaseException:
                db.close()
                raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        db.row_factory = sqlite3.Row
        [found] = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise StewardError(
                "store_too_new",
                f"{self.path} has format {found}, and this pve-steward reads up to format {FORMAT}.",
                "Upgrade pve-steward, or set PVE_STEWARD_STATE_DIR to another folder.",
            )
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if found == 0:
            db.executescript(f"BEGIN; {'; '.join(SCHEMA)}; PRAGMA user_version = {FORMAT}; COMMIT")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StewardError(
                "store_unavailable",
                f"Cannot use the store {self.path}: {error}. No change is sent without its record.",
                "Free space there, check its owner, or set PVE_STEWARD_STATE_DIR.",
            ) from None
