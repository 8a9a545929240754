"""Bulk append and verified replay, beside the `eventsourcing` package on SQLite.

Both store the same simulated four-arm trial in one transaction, and read it back as typed events.
The figures are CPU time, the best of several runs. Run: python benchmarks/store.py [EVENTS]
"""

import sys
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from trial_ledger.design import Design
from trial_ledger.events import Assignment, Opening, Outcome
from trial_ledger.merkle import Tree
from trial_ledger.store import Ledger

RUNS = 3
TIME = "2024-01-08T14:00:00"
Q = {"A": 0.2512, "B": 0.1488, "C": 0.35, "D": 0.25}
DESIGN = {
    "trial": "simulated",
    "arms": list(Q),
    "outcome": {"model": "binary", "better": "higher"},
    "allocation": {"rule": "power"},
}


class Trial(Aggregate):
    @event("Assigned")
    def assign(self, participant, arm, assigned_at, pi, q):
        """The event is all that is kept."""

    @event("Observed")
    def observe(self, participant, value, known_at):
        """The event is all that is kept."""


def seconds(work):
    start = process_time()
    work()
    return process_time() - start


def time_ledger(path, participants):
    def events():
        yield Opening(design=Design.model_validate(DESIGN))
        for number in range(participants):
            yield Assignment(participant=f"P{number}", arm="A", assigned_at=TIME, pi=Q, q=Q)
            yield Outcome(participant=f"P{number}", value=1, known_at=TIME)

    def append():
        with ledger.transaction():
            ledger.append(events(), "benchmark")

    with Ledger(path, create=True) as ledger:
        return seconds(append), seconds(lambda: deque(ledger.read(Tree()), maxlen=0))


def time_eventsourcing(path, participants):
    def append():
        for number in range(participants):
            trial.assign(f"P{number}", "A", TIME, Q, Q)
            trial.observe(f"P{number}", 1.0, TIME)
        application.save(trial)

    settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
    application, trial = Application(env=settings), Trial()
    return seconds(append), seconds(lambda: application.repository.get(trial.id))


def main(events=100_000):
    runs = {time_ledger: [], time_eventsourcing: []}
    for _ in range(RUNS):
        for measure, times in runs.items():
            with TemporaryDirectory() as folder:
                times.append(measure(Path(folder, "events.db"), events // 2))
    best = [map(min, zip(*times, strict=True)) for times in runs.values()]
    for name, ours, theirs in zip(("append", "replay"), *best, strict=True):
        print(
            f"{name}: {ours / events * 1e6:.2f} µs an event; "
            f"eventsourcing {theirs / events * 1e6:.2f} µs; {theirs / ours:.1f} times as fast"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
