"""A folder of exports as events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from trial_ledger.admission import Admission, AdmissionError
from trial_ledger.errors import InputError, complaint
from trial_ledger.events import EVENT, Assignment, Event, Import, Opening
from trial_ledger.importing.batch import Batch
from trial_ledger.importing.columns import Terms
from trial_ledger.importing.exports import Export, Exports
from trial_ledger.importing.held import Row
from trial_ledger.importing.layout import AMENDMENTS, ASSIGNMENTS, OUTCOMES, UPDATES, Name, Shape
from trial_ledger.importing.long import widened
from trial_ledger.importing.mapping import Codes
from trial_ledger.importing.summary import FileSummary
from trial_ledger.importing.table import Record, Table
from trial_ledger.revisions import Cell

OUTCOME_FIELDS = {"outcome", "known_at"}
IDENTIFYING = {Cell("arm"), Cell("assigned_at"), Cell("order")}
RENUMBERED = (
    "the ledger has another row under this number. Numbered rows must keep their order; "
    "if the export runs newest first, say newest_first = true in mapping.toml"
)


class FolderImport:
    """Loads every table, then offers the batch amendments, updates, assignments and outcomes."""

    def __init__(self, exports: Exports, batch: Batch) -> None:
        self._exports, self._batch = exports, batch
        self._numbered = exports.mapping.assignments.number_rows
        self._unloaded: set[str] = set()
        self._refused: set[tuple[str, object]] = set()
        self._pending = self._edited = 0

    def run(self, timezone: str | None) -> None:
        exports, batch = self._exports, self._batch
        exports.check_nothing_is_missed()
        batch.open_with(Opening(design=exports.design("design.toml")), "design.toml")
        amended = self._load(AMENDMENTS, Terms(batch.admission, Codes()))
        amendments = list(self._amendments(amended.table)) if amended else []
        if batch.problems:  # The other tables cannot be read without knowing the arms.
            return
        terms = Terms(self._trial_with(amendments), exports.mapping.codes)
        updates, assignments, outcomes = (
            self._load(shape, terms) for shape in (UPDATES, ASSIGNMENTS, OUTCOMES)
        )
        batch.start(self._header(timezone))
        if amended:
            self._offer(amended, amendments)
        if updates:
            self._offer(updates, self._updates(updates))
        if assignments:
            self._offer(assignments, self._assignments(assignments))
        if outcomes:
            self._offer(outcomes, self._outcomes(outcomes.table))
        batch.ignored_files = exports.folder.unread_tables()

    def _load(self, shape: Shape, terms: Terms) -> Export | None:
        try:
            return self._exports.load(shape, terms)
        except InputError as error:
            self._batch.problems.add(error)
            self._unloaded.update(shape.key[:1])
            return None

    def _trial_with(self, amendments: list[Event]) -> Admission:
        trial = Admission()
        for event in (
            *(Opening(design=each) for each in self._batch.admission.designs),
            *amendments,
        ):
            trial.note(event)
        return trial

    def _header(self, timezone: str | None) -> Import:
        exports = self._exports
        mapped = exports.mapping.timezone
        if timezone and mapped and timezone != mapped:
            raise InputError(f"--timezone says {timezone}, but the mapping says {mapped}")
        files = list(exports.files.values())
        return Import(files=files, timezone=timezone or mapped, mapping=exports.mapping_text)

    def _amendments(self, table: Table) -> Iterator[Event]:
        for record in table.records(table.fields(), f"Importing {table.name}"):
            try:
                record["design"] = record["design"] and self._exports.design(record["design"])
            except InputError as error:
                table.refuse(record["row"], Name("design"), record["design"], error)
            yield from self._events(table, "amendment", [record])

    def _updates(self, export: Export) -> Iterator[Event]:
        table = export.table
        records = table.records(table.fields(), f"Importing {table.name}")
        return self._events(table, "update", widened(export, records))

    def _assignments(self, export: Export) -> Iterator[Event]:
        """All the assignments, and then the outcomes that stand beside them."""
        table = export.table
        records = self._identified(export, table.fields() - OUTCOME_FIELDS, "assignments")
        yield from self._events(table, "assignment", records)
        if "outcome" in table.fields():
            records = self._identified(export, {"participant", *OUTCOME_FIELDS}, "outcomes")
            yield from self._events(table, "outcome", self._known(records))

    def _identified(self, export: Export, fields: set[str], what: str) -> Iterable[Record]:
        records = export.table.records(fields, f"Importing {what}")
        if self._numbered:
            return (record | {"participant": str(n)} for n, record in enumerate(records, 1))
        return widened(export, records, with_figures=what == "assignments")

    def _known(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if record["value"] is None:
                self._pending += 1
            else:
                yield record

    def _outcomes(self, table: Table) -> Iterator[Event]:
        records = table.records(table.fields(), f"Importing {table.name}")
        return self._events(table, "outcome", self._without_placeholders(records))

    def _without_placeholders(self, records: Iterable[Record]) -> Iterator[Record]:
        """An empty outcome with no time, and none before it to retract, is only awaited."""
        untimed: dict[str, None] = {}
        for record in records:
            if record.get("known_at") is None:
                if record["value"] is None and record["participant"] not in untimed:
                    self._pending += 1
                    continue
                untimed[record["participant"]] = None
            yield record

    def _events(self, table: Table, kind: str, records: Iterable[Record]) -> Iterator[Event]:
        validate, refused_rows = EVENT.validator.validate_python, table.refused_rows
        for record in records:
            record["type"] = kind
            try:
                if record["row"] not in refused_rows:
                    yield validate(record)
                    continue
            except ValidationError as error:
                for item in error.errors():
                    name = table.layout.name_of(*map(str, item["loc"][1:3]))
                    problem = "it is required" if item["input"] is None else complaint(item)
                    table.refuse(record["row"], name, item["input"], problem)
            self._note_refused(table, record)

    def _note_refused(self, table: Table, fields: Record) -> None:
        """What refers to a refused row is not a second problem."""
        self._refused.update((key, fields.get(key)) for key in table.layout.shape.key[:1])

    def _offer(self, export: Export, events: Iterable[Event]) -> None:
        table, batch, made = export.table, self._batch, Counter[str]()
        self._pending = 0
        for event, row in batch.matcher.match_table(events):
            made[event.type] += 1
            try:
                if self._numbered and event.type == "assignment":
                    self._check_numbering(event, row, table)
                batch.add(event, row)
            except AdmissionError as error:
                self._report(table, event, error)
        batch.files += _summaries(export, made, self._pending)

    def _check_numbering(self, event: Assignment, row: Row | None, table: Table) -> None:
        """One row that differs in a whole export was edited. More have probably moved."""
        matcher, held = self._batch.matcher, self._batch.admission.participants
        if row is None:
            moved = event.participant in held
        elif IDENTIFYING.isdisjoint(matcher.changes(event, row)) or matcher.repeats(event, row):
            moved = False
        else:
            self._edited += 1
            moved = self._edited > 1 or table.rows - table.filtered_out < len(held)
        if moved:
            raise AdmissionError("participant", event.participant, RENUMBERED)

    def _report(self, table: Table, event: Event, error: AdmissionError) -> None:
        if (
            error.field not in self._unloaded
            and (error.field, str(error.value)) not in self._refused
        ):
            if (name := table.layout.name_of(error.field)) in table.layout.columns:
                table.refuse(event.row or 0, name, error.value, error.problem)
            else:
                table.refuse_row(event.row or 0, str(error))
        self._note_refused(table, vars(event))


def _summaries(export: Export, made: Counter[str], pending: int) -> list[FileSummary]:
    table, long = export.table, export.long
    unused = table.layout.unused
    if long and export.is_itself_long:
        unused = [name for name in unused if name in long.layout.unused]
    own = _summary(table, events=dict(made), pending=pending, ignored_columns=unused)
    if long and not export.is_itself_long:
        return [own, _summary(long, events={}, ignored_columns=long.layout.unused)]
    return [own]


def _summary(table: Table, **details: Any) -> FileSummary:
    return FileSummary(
        name=table.name,
        sha256=table.source.sha256,
        rows=table.rows,
        filtered_out=table.filtered_out,
        newest_first=table.newest_first,
        **details,
    )
