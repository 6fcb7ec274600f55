"""A project's log: a SQLite table that only grows. docs/format.md describes its entries."""

import getpass
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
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

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def entries(self, *kinds: str, after: int = 0) -> Iterator[Entry]:
        """The entries of these kinds with a number above `after`, oldest first."""
        marks = ", ".join("?" * len(kinds))
        query = f"SELECT * FROM entries WHERE kind IN ({marks}) AND number > ? ORDER BY number"
        return map(_entry, self._connection.execute(query, (*kinds, after)))

    def latest(self, kind: str) -> Entry | None:
        query = "SELECT * FROM entries WHERE kind = ? ORDER BY number DESC LIMIT 1"
        return next(map(_entry, self._connection.execute(query, (kind,)).fetchall()), None)

    def last_number(self) -> int:
        return self._connection.execute("SELECT coalesce(max(number), 0) FROM entries").fetchone()[
            0
        ]

    def append(self, entries: Iterable[Entry]) -> None:
        now, login = datetime.now(UTC).isoformat(timespec="seconds"), None
        with suppress(KeyError, OSError):  # a container's user may have no name
            login = getpass.getuser()
        rows = (
            (*entry[:6], None if entry.details is None else json.dumps(entry.details), now, login)
            for entry in entries
        )
        self._connection.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)", rows
        )


class Log:
    """Any number of threads and processes may share one. Writers take turns."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        with self._connect("rwc") as connection:
            connection.executescript(_SCHEMA)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._connect("rw") as connection:  # it may have to undo a killed writer's work
            connection.execute("BEGIN")
            yield Transaction(connection)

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
        address = f"{self.path.as_uri()}?mode={mode}"
        try:
            connection = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
            with closing(connection):
                yield connection
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise StoreError(f"{self.path} is damaged ({error}). Restore a copy of it.") from error


def _entry(row: tuple[Any, ...]) -> Entry:
    return Entry._make((*row[:6], row[6] and json.loads(row[6]), *row[7:]))
