"""A project's log: a SQLite table that only grows. docs/format.md describes its entries."""

import getpass
import heapq
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from emsl_dist.errors import StoreError

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    kind TEXT NOT NULL, sample TEXT, label TEXT, annotator TEXT, how TEXT, source TEXT,
    details TEXT, number INTEGER PRIMARY KEY, time TEXT NOT NULL, login TEXT
);
CREATE INDEX IF NOT EXISTS by_kind ON entries (kind);
CREATE TRIGGER IF NOT EXISTS no_update BEFORE UPDATE ON entries
    BEGIN SELECT RAISE(ABORT, 'The log only grows.'); END;
CREATE TRIGGER IF NOT EXISTS no_delete BEFORE DELETE ON entries
    BEGIN SELECT RAISE(ABORT, 'The log only grows.'); END;
COMMIT;
"""
_WAIT_SECONDS = 300
_ENTRIES_PER_READ = 500
_NO_LIMIT = 2**62


class Entry(NamedTuple):
    """One thing that happened. The log fills in the last three fields."""

    kind: str
    sample: str | None = None  # its id
    label: str | None = None
    annotator: str | None = None
    how: str | None = None  # how the question was chosen
    source: str | None = None  # the file that it came from
    details: Any = None  # anything that JSON holds
    number: int = 0
    time: str = ""
    login: str | None = None


class Transaction:
    """A consistent view of the log. What is appended through it is kept whole or not at all."""

    def __init__(self, connection: sqlite3.Connection, until: int = _NO_LIMIT) -> None:
        self._connection, self._until = connection, until

    def entries(self, *kinds: str, after: int = 0) -> Iterator[Entry]:
        """The entries of these kinds with a number above `after`, oldest first."""
        streams = [self._of_kind(kind, after) for kind in kinds]
        return heapq.merge(*streams, key=lambda entry: entry.number)

    def latest(self, kind: str) -> Entry | None:
        query = "SELECT * FROM entries WHERE kind = ? AND number <= ? ORDER BY number DESC LIMIT 1"
        found = self._connection.execute(query, (kind, self._until)).fetchall()
        return _entry(found[0]) if found else None

    def last_number(self) -> int:
        ((last,),) = self._connection.execute("SELECT max(number) FROM entries").fetchall()
        return min(last or 0, self._until)

    def append(self, entries: Iterable[Entry]) -> None:
        now, login = timestamp(), login_name()
        rows = (
            (*entry[:6], None if entry.details is None else json.dumps(entry.details), now, login)
            for entry in entries
        )
        self._connection.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)", rows
        )

    def _of_kind(self, kind: str, after: int) -> Iterator[Entry]:
        query = "SELECT * FROM entries WHERE kind = ? AND number > ? AND number <= ? "
        query += f"ORDER BY number LIMIT {_ENTRIES_PER_READ}"
        while True:
            found = self._connection.execute(query, (kind, after, self._until)).fetchall()
            yield from map(_entry, found)
            if len(found) < _ENTRIES_PER_READ:
                return
            after = found[-1][7]


class Log:
    """The log's file. Any number of threads and processes may share it, and writers take turns.

    On a disk that has no locks, only the threads of one process may.
    """

    def __init__(self, path: Path, has_locks: bool = True) -> None:
        self.path, self._has_locks = path, has_locks
        self._lock = nullcontext() if has_locks else threading.RLock()

    def create(self) -> None:
        with self._connect("rwc") as connection:
            connection.executescript(_SCHEMA)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        """The log only grows, so a view ends at its last entry and keeps no writer waiting."""
        with self._connect("rw") as connection:  # it may have to undo a killed writer's work
            yield Transaction(connection, until=Transaction(connection).last_number())

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """When the block has ended without an error, its entries are synced to the disk."""
        with self._connect("rw") as connection:
            connection.execute("PRAGMA synchronous = EXTRA")  # FULL leaves the folder unsynced
            connection.execute("PRAGMA fullfsync = ON")  # macOS's fsync stops at the drive's cache
            connection.execute("BEGIN IMMEDIATE")
            yield Transaction(connection)
            connection.execute("COMMIT")

    def latest(self, kind: str) -> Entry | None:
        with self.reading() as log:
            return log.latest(kind)

    def append(self, *entries: Entry) -> None:
        with self.writing() as log:
            log.append(entries)

    @contextmanager
    def _connect(self, mode: str) -> Iterator[sqlite3.Connection]:
        if mode == "rw" and not (self.path.exists() and self.path.stat().st_size):
            raise StoreError(f"{self.path} is missing, and held the answers. Restore a copy of it.")
        # The default journal, since a write-ahead log does not work on a shared disk.
        address = f"{self.path.as_uri()}?mode={mode}&nolock={int(not self._has_locks)}"
        try:
            connection = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
            with self._lock, closing(connection):
                yield connection
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise StoreError(f"{self.path} is damaged ({error}). Restore a copy of it.") from error


def timestamp() -> str:
    """Return the present time, as the log writes it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def login_name() -> str | None:
    """Return the system's name for the user. In a container there may be none."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def _entry(row: tuple[Any, ...]) -> Entry:
    return Entry._make((*row[:6], row[6] and json.loads(row[6]), *row[7:]))
