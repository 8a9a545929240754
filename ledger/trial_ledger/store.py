"""The ledger file: one append-only SQLite table of events."""

import getpass
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Self

from trial_ledger import bodies
from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.events import Event
from trial_ledger.merkle import Tree, peak_rows

PAGE_EVENTS = 1024
LOCK_WAIT_SECONDS = 600


class Ledger:
    """An open ledger. Use it in a `with` block, which also turns SQLite's errors into ours."""

    def __init__(self, path: Path | str, *, create: bool = False) -> None:
        self.path = Path(path)
        self._created = create and not self.path.exists()
        if not self._created and not self.path.is_file():
            raise InputError(f"{self.path}: no such ledger")
        try:
            self.connection = sqlite3.connect(
                f"{self.path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}",
                uri=True,
                timeout=LOCK_WAIT_SECONDS,
                isolation_level=None,
            )
            self.connection.execute("PRAGMA synchronous = EXTRA")
            if not self._has_events_table() and not (create and self._is_blank()):
                raise InputError(f"{self.path}: this database is not a trial ledger")
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.connection.close()
        if self._created and self.path.stat().st_size == 0:
            self.path.unlink()
        if isinstance(error, sqlite3.Error):
            raise InputError(f"{self.path}: {error}") from error

    def _has_events_table(self) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'events'"
        return self.connection.execute(query).fetchone() is not None

    def _is_blank(self) -> bool:
        return self.connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None

    @property
    def size(self) -> int:
        return int(self.connection.execute("SELECT max(seq) FROM events").fetchone()[0] or 0)

    def stored_tree(self, size: int) -> Tree:
        """The tree of the first `size` events, taking the stored hashes on trust."""
        query = "SELECT hash FROM events WHERE seq = ?"
        rows = [self.connection.execute(query, [seq]).fetchone() for seq in peak_rows(size)]
        return Tree(size, [bytes.fromhex(row[0]) for row in rows])

    def read(self, tree: Tree, through: int | None = None) -> Iterator[list[Event]]:
        """Pages of the verified events after `tree`, which grows to cover them.

        No cursor stays open between pages, so a long read never blocks a writer.
        """
        through = self.size if through is None else through
        query = "SELECT seq, CAST(body AS BLOB), hash FROM events WHERE seq > ? ORDER BY 1 LIMIT ?"
        while (done := tree.size) < through:
            wanted = min(PAGE_EVENTS, through - done)
            rows = self.connection.execute(query, [done or -(2**63), wanted]).fetchall()
            seqs, page, stored = zip(*rows, strict=True)
            computed = tree.extend(page)
            if seqs[-1] != tree.size or list(stored) != computed:
                for expected, (seq, _, found) in enumerate(rows, done + 1):
                    if seq != expected:
                        raise IntegrityError(expected, f"event {seq} stands in its place")
                    if found != computed[seq - done - 1]:
                        raise IntegrityError(seq, "it does not match its hash")
            yield bodies.decode(page, done + 1)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock. What is appended inside is stored whole, or not at all."""
        self.connection.execute("BEGIN IMMEDIATE")
        try:
            if not self._has_events_table():
                self.connection.execute(
                    "CREATE TABLE events "
                    "(seq INTEGER PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL)"
                )
            yield
            self.connection.execute("COMMIT")
        finally:
            if self.connection.in_transaction:
                self.connection.execute("ROLLBACK")

    def append(self, events: Iterable[Event], actor: str | None = None) -> None:
        """Stamp and store events, inside `transaction()`. The actor defaults to the login name."""
        assert self.connection.in_transaction
        tree, actor, pending = self.stored_tree(self.size), actor or getpass.getuser(), iter(events)
        while batch := list(islice(pending, PAGE_EVENTS)):
            first = tree.size + 1
            page = bodies.encode(batch, first, actor)
            self.connection.executemany(
                "INSERT INTO events VALUES (?, CAST(? AS TEXT), ?)",
                zip(range(first, first + len(page)), page, tree.extend(page), strict=True),
            )
