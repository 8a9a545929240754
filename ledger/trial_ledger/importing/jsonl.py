"""Events from another system, as JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

from pydantic import ValidationError

from trial_ledger.admission import AdmissionError, check_calendar
from trial_ledger.bodies import without_repeats
from trial_ledger.documents import TOO_DEEP
from trial_ledger.errors import InputError, described
from trial_ledger.events import EVENT, Event, Import, Precision, SourceFile
from trial_ledger.importing.batch import Batch, DesignCheck
from trial_ledger.importing.files import Source
from trial_ledger.importing.formats import PAGE_ROWS
from trial_ledger.importing.held import Row, key_of
from trial_ledger.importing.numbers import PrecisionSeen
from trial_ledger.importing.summary import FileSummary
from trial_ledger.progress import report_progress
from trial_ledger.times import TIME_PATTERN

DRAWN_ELSEWHERE = "only the ledger that made the draws can hold this; copy that one with `export`"
_TIME_COMPLAINT = (
    f"String should match pattern '{TIME_PATTERN}'",
    "write it like 2024-01-31, 2024-01-31T14:00 or 2024-01-31T14:00:00+01:00",
)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


# Numbers stay as they were written, and as bytes so that they are not taken for strings.
_AS_WRITTEN = json.JSONDecoder(
    object_pairs_hook=without_repeats,
    parse_float=str.encode,
    parse_int=str.encode,
    parse_constant=_refuse_constant,
)


class Append:
    """Surveys the lines as they are written, then offers the batch their events.

    Another ledger's log has import lines. They are kept, so that its events keep their files'
    precision and zone. Any other event is recorded as coming from a line of this file.
    """

    def __init__(self, source: Source, batch: Batch, check_design: DesignCheck) -> None:
        self._source, self._batch, self._check_design = source, batch, check_design
        self._unreadable: set[int] = set()
        self._inherited: set[str] = set()
        self._own_name = source.name
        self._last_outcome: dict[str, int] = {}
        """The line of each participant's last outcome."""
        self._keys: dict[int, object] = {}
        self._revised: dict[int, tuple[Row, int] | None] = {}
        """By each seq that a line revises: its row here, and how many versions the lines gave."""

    def run(self, timezone: str | None) -> None:
        self._source.require_lines()
        own, made = self._survey(), Counter[str]()
        self._batch.start(Import(files=[own], timezone=timezone))
        for number, line in self._lines("Appending"):
            try:
                if number not in self._unreadable:
                    event = EVENT.validator.validate_json(line)
                    made[event.type] += 1
                    self._offer(event, number, own)
            except ValidationError as error:
                self._refuse(number, described(error).replace(*_TIME_COMPLAINT))
            except AdmissionError as error:
                self._refuse(number, str(error))
            except InputError as error:
                self._batch.problems.add(error)
            if self._batch.problems and not self._batch.admission.designs:
                break
        if not self._batch.admission.designs and not self._batch.problems:
            raise InputError(f"{self._source.name}: a new ledger needs a design line first")
        self._batch.files.append(
            FileSummary(
                name=self._source.name,
                sha256=own.sha256,
                rows=own.rows or 0,
                events=made,
                ignored_columns=[],
            )
        )

    def _lines(self, task: str) -> Iterator[tuple[int, str]]:
        source = self._source
        with source.text() as text:
            for number, line in enumerate(text, 1):
                if not line.isspace():
                    yield number, line
                if number % PAGE_ROWS == 0:
                    report_progress(f"{task} {source.name}", source.copy.tell(), source.size)
        report_progress(task, 1, 1)

    def _survey(self) -> SourceFile:
        """Refuse what a lenient parser would let by, and see how precisely π and q are written."""
        pi, q, rows, names = _Numerals(), _Numerals(), 0, set()
        for number, line in self._lines("Reading"):
            rows += 1
            fields = self._as_written(number, line)
            if type(revises := fields.get("revises")) is bytes and revises.isdigit():
                self._revised[int(revises[:20])] = None
            if fields.get("type") == "outcome" and self._batch.held.rows:
                self._last_outcome[str(fields.get("participant"))] = number
            if fields.get("type") == "import":
                self._inherited = _file_names(fields)
                names |= self._inherited
            elif str(fields.get("file")) not in self._inherited:
                pi.note(fields.get("pi"))
                q.note(fields.get("q"))
                q.note({"": fields.get("q_assigned")})
        self._inherited = set()
        while self._own_name in names:
            self._own_name += " (appended)"
        return SourceFile(
            name=self._own_name,
            sha256=self._source.sha256,
            rows=rows,
            pi=pi.precision(),
            q=q.precision(),
        )

    def _as_written(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(fields := _AS_WRITTEN.decode(line), dict):
                return fields
            problem = "each line must be one JSON object"
        except json.JSONDecodeError as error:
            problem = f"character {error.pos + 1}: not one JSON object a line: {error.msg}"
        except ValueError as error:
            problem = str(error)
        except RecursionError:
            problem = TOO_DEEP
        self._unreadable.add(number)
        self._refuse(number, problem)
        return {}

    def _offer(self, event: Event, number: int, own: SourceFile) -> None:
        batch = self._batch
        if event.type in ("commitment", "reveal"):
            raise AdmissionError("type", event.type, DRAWN_ELSEWHERE)
        if event.type == "assignment" and event.decision:
            raise AdmissionError("decision.number", event.decision.number, DRAWN_ELSEWHERE)
        if event.revises and event.type not in ("assignment", "outcome", "update", "amendment"):
            raise AdmissionError("revises", event.revises, f"a {event.type} cannot be revised")
        if event.type == "design" or event.type == "amendment":
            self._check_design(event.design, f"{self._source.name}, line {number}")
        if event.type == "design":
            event.file = event.row = None
            batch.open_with(event, f"{self._source.name}, line {number}")
        elif event.type == "import":
            self._inherited = {file.name for file in event.files}
            batch.start(
                Import(files=[*event.files, own], timezone=event.timezone, mapping=event.mapping)
            )
        else:
            _put_in_order(event)
            if event.file not in self._inherited:
                vars(event).update(file=own.name, row=number)
            if event.revises:
                self._revise(event, event.revises)
            else:
                self._state(event, number)

    def _state(self, event: Event, number: int) -> None:
        """Offer a line that does not say which row it is a version of."""
        batch, from_log = self._batch, bool(event.salt)
        is_last = event.type == "outcome" and self._last_outcome.get(event.participant) == number
        row = batch.matcher.match_line(event, from_log=from_log, is_last=is_last)
        if row and from_log and batch.matcher.changes(event, row):
            batch.pass_over(event)
        else:
            batch.add(event, row)
        if event.seq in self._revised:
            self._keys[event.seq] = _kind_of(event)
            self._revised[event.seq] = row or Row(batch.size, event.file, (event.content(),)), 1

    def _revise(self, event: Event, revises: int) -> None:
        """`revises` is the seq of an earlier line, or else of an event in this ledger."""
        batch = self._batch
        check_calendar(event)
        held = [(row, 1) for row in batch.held.rows_like(event) if row.seq == revises]
        row, given = self._revised.get(revises) or next(iter(held), (None, 0))
        if row is None or self._keys.get(revises, _kind_of(event)) != _kind_of(event):
            raise AdmissionError("revises", revises, "that is not the first version of this row")
        self._revised[revises] = row, given + 1
        if event.salt and event.content() in row.versions[given:]:
            batch.pass_over(event)
        else:
            batch.add(event, row)

    def _refuse(self, number: int, problem: str) -> None:
        self._batch.problems.add_row(self._source.name, number, problem)


class _Numerals:
    """Gathers per-arm figures as they were written, to measure them a page at a time."""

    def __init__(self) -> None:
        self._seen = PrecisionSeen()
        self._page: list[bytes] = []

    def note(self, figures: object) -> None:
        if type(figures) is dict:
            self._page += [figure for figure in figures.values() if type(figure) is bytes]
            if len(self._page) >= PAGE_ROWS:
                self.precision()

    def precision(self) -> Precision | None:
        self._seen.note(b" ".join(self._page).decode().lower().split())
        self._page.clear()
        return self._seen.result


def _kind_of(event: Event) -> object:
    return event.type, key_of(event)


def _file_names(header: dict[str, Any]) -> set[str]:
    files = header.get("files")
    files = files if isinstance(files, list) else []
    return {str(file.get("name")) for file in files if isinstance(file, dict)}


def _put_in_order(event: Event) -> None:
    """The same fact must give the same bytes, in whatever order its arms were written."""
    if event.type in ("assignment", "update"):
        fields = vars(event)
        for name in ("eligible", "active", "n", "sum", "pi", "q"):
            if type(value := fields.get(name)) is dict:
                fields[name] = dict(sorted(value.items())) or None
            elif value:
                fields[name] = sorted(set(value))
