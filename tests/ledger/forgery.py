"""Ledgers to test on, and ways to change them behind the store's back."""

import sqlite3
from contextlib import closing
from hashlib import sha256

from trial_ledger.design import Design
from trial_ledger.events import Assignment, Opening
from trial_ledger.store import Ledger

DESIGN = Design.model_validate(
    {
        "trial": "simulated",
        "arms": ["A", "B"],
        "outcome": {"model": "binary", "better": "higher"},
        "allocation": {"rule": "power"},
    }
)


def grow(path, size):
    """Create or extend a ledger, to this many events."""
    with Ledger(path, create=True) as ledger, ledger.transaction():
        events = [
            Assignment(participant=f"P{seq}", arm="A", q={"A": 0.5, "B": 0.5})
            if seq > 1
            else Opening(design=DESIGN)
            for seq in range(ledger.size + 1, size + 1)
        ]
        ledger.append(events, "site-1")
    return path


def sql(path, query, values=()):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query, values).fetchall()


def tamper(path, script):
    """Run SQL on a copy of the table that has no triggers and takes any value."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            BEGIN;
            CREATE TEMP TABLE kept AS SELECT * FROM events;
            DROP TABLE events;
            CREATE TABLE events (seq INTEGER PRIMARY KEY, body TEXT, hash TEXT);
            INSERT INTO events SELECT * FROM kept;
            {script};
            COMMIT;
        """)


def bodies_of(path):
    return [body for (body,) in sql(path, "SELECT body FROM events ORDER BY seq")]


def tree_hash(bodies):
    """RFC 6962, section 2.1, as it is written there."""
    if len(bodies) == 1:
        return sha256(b"\0" + bodies[0]).digest()
    half = max(2**k for k in range(64) if 2**k < len(bodies))
    return sha256(b"\1" + tree_hash(bodies[:half]) + tree_hash(bodies[half:])).digest()


def rewrite(path, bodies):
    """Replace every event, with hashes to match."""
    tamper(path, "DELETE FROM events")
    encoded = [body.encode() for body in bodies]
    rows = [
        (n, body, tree_hash(encoded[n - (n & -n) : n]).hex()) for n, body in enumerate(bodies, 1)
    ]
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
