"""Adding a batch of events to a ledger: only what is new, and all of that or none."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2s
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from trial_ledger.admission import Admission
from trial_ledger.design import Design
from trial_ledger.errors import InputError, shown
from trial_ledger.events import Event, Import, Opening
from trial_ledger.importing.summary import (
    FileSummary,
    ImportResult,
    Problems,
    TooManyProblemsError,
)
from trial_ledger.merkle import Tree
from trial_ledger.progress import report_progress
from trial_ledger.store import Ledger

EVENTS_PER_WRITE = 1024

DesignCheck = Callable[[Design, object], None]
"""Raises InputError for a design that cannot be replayed. Its second argument names the source."""


class Batch:
    """Takes events in order. After the first problem it goes on checking, but stores no more."""

    def __init__(self, path: Path, actor: str | None, *, dry_run: bool, unit: str = "row") -> None:
        self.admission, self.problems = Admission(), Problems(unit)
        self.files: list[FileSummary] = []
        self.ignored_files: list[str] = []
        self._path, self._actor, self._dry_run = path, actor, dry_run
        self._ledger: Ledger | None = None
        self._held: dict[bytes, int] = {}
        self._claimed: list[bytes] = []
        self._header: Import | None = None
        self._unwritten: list[Event] = []
        self._added: Counter[str] = Counter()
        self._already_held: Counter[str] = Counter()
        self._imported_before: Counter[str] = Counter()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Store what is added inside the block, unless anything goes wrong."""
        with ExitStack() as stack:
            exists = self._path.exists() and self._path.stat().st_size > 0
            if exists or not self._dry_run:
                self._ledger = stack.enter_context(Ledger(self._path, create=not self._dry_run))
                if not self._dry_run:
                    stack.enter_context(self._ledger.transaction())
                self._read(self._ledger)
            with suppress(TooManyProblemsError):
                yield
            if self.problems and not self._dry_run:
                raise self.problems.error()
            if self._header and [event.type for event in self._unwritten] == ["design"]:
                self._unwritten.append(self._header)
            self._write()

    def open_with(self, opening: Opening, where: str) -> None:
        """Start the ledger with this design, or make sure that it started so."""
        if not self.admission.designs:
            self.admission.admit(opening)
            self._unwritten.append(opening)
        elif difference := _difference(self.admission.designs[0], opening.design):
            raise InputError(
                f"{where}: {difference}. A ledger's first design never changes: record a change "
                "during the trial as an amendment, or put a mistake right in a new ledger"
            )

    def start(self, header: Import) -> None:
        """Head the events that follow. The header is stored only if one of them is new."""
        self.admission.admit(header)
        self._header = header.model_copy(update={"timezone": self.admission.timezone})

    def is_held(self, event: Event) -> bool:
        """Whether the ledger has this event, as many times as the present file has had it."""
        if not self._held or not self._held.get(key := _identity(event)):
            return False
        self._held[key] -= 1
        self._claimed.append(key)
        self._already_held[event.type] += 1
        return True

    def end_file(self) -> None:
        """Occurrences are counted within one file."""
        for key in self._claimed:
            self._held[key] += 1
        self._claimed.clear()

    def add(self, event: Event) -> None:
        """Store a new event, or raise AdmissionError."""
        self.admission.admit(event)
        if self._header:
            self._unwritten.append(self._header)
            self._header = None
        self._unwritten.append(event)
        if len(self._unwritten) >= EVENTS_PER_WRITE:
            self._write()

    def result(self) -> ImportResult:
        return ImportResult(
            ledger=str(self._path),
            dry_run=self._dry_run,
            added=dict(self._added),
            already_held=self._already_held.total(),
            no_longer_listed=self._imported_before - self._already_held
            if self._already_held
            else {},
            files=self.files,
            ignored_files=self.ignored_files,
            problems=self.problems.lines(),
        )

    def _read(self, ledger: Ledger) -> None:
        tree, size, held = Tree(), ledger.size, self._held
        for page in ledger.read(tree, size):
            for event in page:
                self.admission.note(event)
                key = _identity(event)
                held[key] = held.get(key, 0) + 1
            self._imported_before.update(e.type for e in page if e.file and e.type != "design")
            report_progress("Verifying the ledger", tree.size, size)

    def _write(self) -> None:
        self._added.update(map(attrgetter("type"), self._unwritten))
        if self._ledger and not self._dry_run and not self.problems:
            for actor, events in groupby(self._unwritten, attrgetter("actor")):
                self._ledger.append(events, actor or self._actor)
        self._unwritten.clear()


def _identity(event: Event) -> bytes:
    return blake2s(event.content(), digest_size=15).digest()


def _difference(stored: Design, given: Design) -> str:
    old, new = (dict(_flattened(design.model_dump())) for design in (stored, given))
    return "; ".join(
        f"{key} = {shown(new.get(key))}, but the ledger has {shown(old.get(key))}"
        for key in old | new
        if old.get(key) != new.get(key)
    )


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
