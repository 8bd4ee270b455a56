"""Paging cursors, in a file of their own, since some hosts start a server for each call. Losing it loses nothing."""

import contextlib
import os
import secrets
import sqlite3
import time
from pathlib import Path
from typing import Any

BYTES_PER_OWNER = 4 << 20
OVERHEAD_BYTES = 1000
KEEP_SECONDS = 24 * 3600

SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS cursors (id TEXT, owner TEXT, added REAL, size INTEGER, arguments BLOB, served BLOB);
    CREATE INDEX IF NOT EXISTS cursors_by_owner ON cursors (owner, id, size);
    CREATE INDEX IF NOT EXISTS cursors_by_age ON cursors (added)"""
PUSH_OUT = """
    DELETE FROM cursors WHERE rowid IN (
        SELECT rowid FROM (
            SELECT rowid, sum(size) OVER (ORDER BY rowid DESC) - size AS newer FROM cursors WHERE owner = ?)
        WHERE newer > ?)"""


class Cursors:
    """An owner is one caller's use of one tool. Its new cursors push out only its own old ones."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "cursors.db"
        self._db: sqlite3.Connection | None = None

    def add(self, owner: str, arguments: bytes, served: bytes) -> str:
        cursor, now = f"c{secrets.randbelow(10**9):09}", time.time()
        size = OVERHEAD_BYTES + len(arguments) + len(served)
        self._execute("DELETE FROM cursors WHERE added < ?", now - KEEP_SECONDS)
        self._execute("INSERT INTO cursors VALUES (?, ?, ?, ?, ?, ?)", cursor, owner, now, size, arguments, served)
        self._execute(PUSH_OUT, owner, BYTES_PER_OWNER)
        return cursor

    def find(self, cursor: str, owner: str) -> tuple[bytes, bytes] | None:
        """Its arguments and the rows that it has served."""
        rows = self._execute("SELECT arguments, served FROM cursors WHERE owner = ? AND id = ?", owner, cursor)
        return rows[-1] if rows else None

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _execute(self, sql: str, *values: object) -> list[Any]:
        with contextlib.suppress(sqlite3.Error, OSError):
            self._db = self._db or self._open_file()
            return self._db.execute(sql, values).fetchall()
        # A server that only reads must work on a full or read-only disk too.
        self.close()
        self._db = _connect(":memory:")
        return self._db.execute(sql, values).fetchall()

    def _open_file(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            os.close(os.open(self._path, os.O_CREAT, 0o600))
        return _connect(self._path)


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=1, isolation_level=None)
    db.executescript(SET_UP)
    return db
