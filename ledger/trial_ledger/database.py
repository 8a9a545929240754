"""A connection to SQLite that waits its turn, and says in plain words what went wrong."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from trial_ledger.errors import InputError

LOCK_WAIT_SECONDS = 600
_POLL_SECONDS = 0.05
"""SQLite backs off ever longer, and is deaf to Ctrl-C meanwhile. Short waits are fairer."""

_NO_ROOM = "cannot write: the disk is full or failing. Nothing stored earlier is lost"
_READ_ONLY = "cannot write: the file or its folder is read-only"
_PROBLEMS = {
    sqlite3.SQLITE_BUSY: f"another program has kept it locked for {LOCK_WAIT_SECONDS} seconds",
    sqlite3.SQLITE_CANTOPEN: "cannot open it or its journal: check the folder and its permissions",
    sqlite3.SQLITE_CORRUPT: "the file is damaged or cut short: restore it from a copy",
    sqlite3.SQLITE_FULL: _NO_ROOM,
    sqlite3.SQLITE_IOERR_WRITE: _NO_ROOM,
    sqlite3.SQLITE_NOTADB: "this file is not a trial ledger",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_READONLY_DBMOVED: "the file was moved or replaced while it was open",
    sqlite3.SQLITE_READONLY_ROLLBACK: "a write was interrupted, and undoing it needs write access: "
    "copy the ledger and its -journal file to a writable folder, and open it there",
}


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """Open the file for writing if it can be, since `mode=ro` could not undo a killed write."""
    uri = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
    return sqlite3.connect(uri, uri=True, timeout=_POLL_SECONDS, isolation_level=None)


def run(connection: sqlite3.Connection, query: str, values: Sequence[object] = ()) -> list[Any]:
    """Return all the rows of a query, waiting for other programs' locks. No cursor stays open."""
    deadline = monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            return connection.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                raise


def primary_code(error: sqlite3.Error) -> int:
    """Return SQLite's primary result code for an error, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def sqlite_errors(subject: object) -> Iterator[None]:
    """Turn SQLite's errors into an InputError that starts with `subject`."""
    try:
        yield
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.Error as error:
        exact = _PROBLEMS.get(getattr(error, "sqlite_errorcode", 0))
        problem = exact or _PROBLEMS.get(primary_code(error), f"cannot use the file: {error}")
        raise InputError(f"{subject}: {problem}") from error
    except UnicodeDecodeError as error:  # SQLite's message quoted a damaged part of the schema.
        raise InputError(f"{subject}: {_PROBLEMS[sqlite3.SQLITE_CORRUPT]}") from error
