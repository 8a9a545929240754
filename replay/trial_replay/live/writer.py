"""One of any number of programs that write to a ledger, each in its turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from trial_ledger.admission import AdmissionError
from trial_ledger.errors import InputError, IntegrityError, described
from trial_ledger.events import Event
from trial_ledger.progress import report_progress
from trial_ledger.store import Ledger
from trial_replay.live.state import State


class Writer:
    """Learns even its own events by reading them back, so it never runs ahead of the disk."""

    def __init__(self, path: Path | str, actor: str | None) -> None:
        self.ledger, self._actor = Ledger(path), actor
        self._state = State()
        self._trusted = True

    @contextmanager
    def turn(self) -> Iterator[State]:
        """Hold the write lock over an up-to-date state, and commit on the way out."""
        if not self._trusted:
            self._state = State()
        self._catch_up()  # However long the ledger, others wait only for the last few events.
        with self.ledger.transaction():
            self._catch_up()
            try:
                yield self._state
            except ValidationError as error:
                raise InputError(described(error)) from error
        self._trusted = True

    def store(self, *events: Event) -> int:
        """Add events during a turn, and give the seq of the last."""
        # Admission remembers what it lets in, which is wrong unless the commit succeeds.
        self._trusted = False
        for index, event in enumerate(events):
            try:
                self._state.admission.admit(event)
            except AdmissionError:
                self._trusted = index == 0
                raise
        self.ledger.append(events, self._actor)
        return self._state.tree.size + len(events)

    def event(self, seq: int) -> Event:
        return next(self.ledger.read(self.ledger.stored_tree(seq - 1), seq))[0]

    def _catch_up(self) -> None:
        state, size = self._state, self.ledger.size
        if self.ledger.stored_tree(state.tree.size).peaks != state.tree.peaks:
            raise IntegrityError(state.tree.size, "it was rewritten while the ledger was open")
        self._trusted = False
        for page in self.ledger.read(state.tree, size):
            for event in page:
                state.note(event)
            report_progress("Reading events", state.tree.size, size)
        self._trusted = True
