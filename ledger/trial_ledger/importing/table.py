"""One table of any size, read once and then kept on disk by column.

How a column is written, and which way a table runs, show only in the whole of it. So a table is
first loaded and surveyed, and then gives its records, oldest first.
"""

import marshal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, compress, islice, pairwise, repeat, zip_longest
from typing import IO, Any

from trial_ledger.errors import InputError
from trial_ledger.events import Precision
from trial_ledger.importing.cells import Reader
from trial_ledger.importing.columns import Terms
from trial_ledger.importing.files import Source
from trial_ledger.importing.formats import HEADER_ROWS, Page, read_pages
from trial_ledger.importing.layout import MAX_COLUMNS, Layout, Name
from trial_ledger.importing.mapping import Spelling
from trial_ledger.importing.names import folded
from trial_ledger.importing.numbers import Probability
from trial_ledger.importing.summary import Problems, in_column
from trial_ledger.progress import report_progress

SPREADSHEET_ERRORS = frozenset(
    ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#UNCALCULATED"]
)

Record = dict[str, Any]
"""A row by our field names, with its `file` and `row`. Per-arm figures are dicts."""


@dataclass
class Column:
    reader: Reader
    blanks: set[str]
    pages: list[tuple[int, int]]
    """Where in the spool each page of cells starts, and its length."""


class Table:
    def __init__(
        self, source: Source, layout: Layout, problems: Problems, spool: IO[bytes]
    ) -> None:
        self.source, self.layout, self.problems, self._spool = source, layout, problems, spool
        self.name = source.name
        self.rows = self.filtered_out = 0
        self.newest_first = False
        self.refused_rows: set[int] = set()
        self._columns: dict[Name, Column] = {}
        self._row_numbers: list[Sequence[int]] = []

    def load(self, terms: Terms, spelling: Spelling) -> None:
        pages = read_pages(self.source, self.layout.mapping.sheet, self.layout.score)
        below_header = self._find_header(next(pages, Page([1], [[]])))
        readers = terms.readers({name.field for name in self.layout.columns}, spelling)
        for name in sorted(self.layout.columns, key=lambda name: (name.field, name.arm or "")):
            self._columns[name] = Column(
                readers[name.field], terms.blanks(name.field, spelling), []
            )
        for page in chain([below_header], pages):
            self._keep(page)
            report_progress(f"Reading {self.name}", self.source.copy.tell(), self.source.size)
        if self.rows and self.filtered_out == self.rows:
            raise InputError(f"{self.name}: the mapping's `where` matches none of its rows")
        for name, column in self._columns.items():
            try:
                column.reader.settle()
            except ValueError as error:
                where = f"{self.name}, column {self.layout.label(name)}"
                raise InputError(f"{where}: {error}") from error

    def precision(self, field: str) -> Precision | None:
        for name, column in self._columns.items():
            if name.field == field and isinstance(column.reader, Probability):
                return column.reader.precision.result
        return None

    def fields(self) -> set[str]:
        return {name.field for name in self._columns}

    def runs_newest_first(self) -> bool:
        """Whether the table's times never increase, and some decrease."""
        clocks = [Name(field) for field in self.layout.shape.clock if Name(field) in self._columns]
        for name in clocks:
            pages = (self._read(name, index) for index in range(len(self._row_numbers)))
            values = (value for page in pages for value in page if value is not None)
            steps, decreased = (_step(*pair) for pair in pairwise(values)), False
            for step in steps:
                if step > 0:
                    return False
                decreased |= step < 0
            if decreased:
                return True
        return False

    def records(self, fields: set[str], task: str) -> Iterator[Record]:
        """The rows, oldest first. A row with a bad cell is reported, and in `refused_rows`."""
        count, step = len(self._row_numbers), -1 if self.newest_first else 1
        for done, index in enumerate(range(count)[::step], 1):
            yield from self._page_records(fields, index)[::step]
            report_progress(task, done, count)

    def refuse(self, row: int, name: Name, value: object, problem: object) -> None:
        self.refuse_row(row, in_column(self.layout.label(name), value, problem))

    def refuse_row(self, row: int, problem: str) -> None:
        self.refused_rows.add(row)
        self.problems.add_row(self.name, row, problem)

    def _find_header(self, page: Page) -> Page:
        if max(map(len, page.rows[:HEADER_ROWS])) > MAX_COLUMNS:
            raise InputError(f"{self.name}: over the limit of {MAX_COLUMNS:,} columns")
        scores = [self.layout.score(row) for row in page.rows[:HEADER_ROWS]]
        at = scores.index(max(scores))
        self.layout.match(page.rows[at], self.name)
        return Page(page.numbers[at + 1 :], page.rows[at + 1 :])

    def _keep(self, page: Page) -> None:
        numbers, rows = self._wanted(page)
        if not rows:
            return
        width = len(self.layout.header)
        by_index = list(islice(zip_longest(*rows, fillvalue=""), width))
        by_index += [("",) * len(rows)] * (width - len(by_index))
        self._row_numbers.append(numbers)
        for name, column in self._columns.items():
            first, *others = (by_index[index] for index in self.layout.columns[name])
            cells = _cleaned(first, column.blanks)
            for other in others:
                joined = zip(cells, _cleaned(other, column.blanks), strict=True)
                cells = [" ".join(pair).strip() for pair in joined]
            column.reader.survey(cells)
            column.pages.append((self._spool.tell(), self._spool.write(marshal.dumps(cells))))

    def _wanted(self, page: Page) -> Page:
        """The page without its empty rows, or those that the mapping filters out."""
        page = _only(page, list(map(str.strip, map("".join, page.rows))))
        self.rows += len(page.rows)
        self._refuse_overlong(page)
        for index, values in self.layout.filters.items():
            cells = [row[index] if index < len(row) else "" for row in page.rows]
            self._refuse_errors(page.numbers, cells, self.layout.header[index])
            wanted = {cell for cell in set(cells) if folded(cell) in values}
            page = _only(page, [cell in wanted for cell in cells])
            self.filtered_out += len(cells) - len(page.rows)
        return page

    def _refuse_overlong(self, page: Page) -> None:
        width = len(self.layout.header)
        if max(map(len, page.rows), default=0) > width:
            for number, row in zip(*page, strict=True):
                if "".join(row[width:]).strip():
                    problem = f"more cells than the header's {width}: is a separator unquoted?"
                    self.refuse_row(number, problem)

    def _refuse_errors(self, numbers: Sequence[int], cells: Sequence[str], label: str) -> None:
        if "#" not in "".join(cells):
            return
        for number, cell in zip(numbers, cells, strict=True):
            if cell in SPREADSHEET_ERRORS:
                problem = "a spreadsheet error, or a formula with no saved result"
                self.refuse_row(number, in_column(label, cell, problem))

    def _read(self, name: Name, index: int) -> Sequence[Any]:
        column, numbers = self._columns[name], self._row_numbers[index]
        start, length = column.pages[index]
        self._spool.seek(start)
        cells = marshal.loads(self._spool.read(length))
        self._refuse_errors(numbers, cells, self.layout.label(name))
        try:
            return column.reader.read_page(cells)
        except ValueError:
            return [self._read_cell(name, *pair) for pair in zip(numbers, cells, strict=True)]

    def _read_cell(self, name: Name, row: int, cell: str) -> Any:
        if cell and cell not in SPREADSHEET_ERRORS:
            try:
                return self._columns[name].reader.read(cell)
            except ValueError as error:
                self.refuse(row, name, cell, error)
        return None

    def _page_records(self, fields: set[str], index: int) -> list[Record]:
        numbers = self._row_numbers[index]
        plain: dict[str, Sequence[Any]] = {"file": [self.name] * len(numbers), "row": numbers}
        per_arm: dict[str, dict[str, Sequence[Any]]] = {}
        for name in self._columns:
            if name.field in fields and name.arm is not None:
                per_arm.setdefault(name.field, {})[name.arm] = self._read(name, index)
            elif name.field in fields:
                plain[self.layout.shape.event_field(name.field)] = self._read(name, index)
        for field, arms in per_arm.items():
            plain[field] = _by_arm(arms)
        return _as_dicts(plain)


def _only(page: Page, keep: Sequence[object]) -> Page:
    if all(keep):
        return page
    return Page(list(compress(page.numbers, keep)), list(compress(page.rows, keep)))


def _cleaned(cells: Sequence[str], blanks: set[str]) -> list[str]:
    if "\0" in "".join(cells):  # Fixed-width exports pad with it.
        cells = [cell.replace("\0", "") for cell in cells]
    cells = list(map(str.strip, cells))
    return cells if blanks.isdisjoint(cells) else ["" if c in blanks else c for c in cells]


def _as_dicts(columns: dict[str, Sequence[Any]]) -> list[Record]:
    return list(map(dict, map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))))


def _by_arm(columns: dict[str, Sequence[Any]]) -> Sequence[Record | None]:
    rows = _as_dicts(columns)
    if not any(None in column for column in columns.values()):
        return rows
    return [{arm: x for arm, x in row.items() if x is not None} or None for row in rows]


def _step(earlier: Any, later: Any) -> int:
    """1 if the second row's time or number is the greater, -1 if the first's, else 0."""
    try:
        if isinstance(earlier, str):
            if earlier.startswith(later) or later.startswith(earlier):
                return 0
            earlier, later = datetime.fromisoformat(earlier), datetime.fromisoformat(later)
            if not (earlier.tzinfo and later.tzinfo):
                earlier, later = earlier.replace(tzinfo=None), later.replace(tzinfo=None)
    except ValueError:  # Admission refuses it.
        return 0
    return int(later > earlier) - int(later < earlier)
