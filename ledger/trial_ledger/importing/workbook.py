"""The rows of a sheet of an xlsx workbook, with what its number formats show.

Not calamine, which reads #N/A, and a formula with no saved result, as empty cells.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zipfile import ZipFile

from trial_ledger.errors import InputError, shown
from trial_ledger.importing.files import Source
from trial_ledger.importing.names import normalised

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_ROWS = 1_048_576
UNCALCULATED = "#UNCALCULATED"
"""Stands for a formula that was saved without its result."""


def sheet_rows(
    source: Source, name: str | None, has_header: Callable[[Any], bool]
) -> Iterator[list[object]]:
    """Yield the rows of the sheet called `name`, or else of the only one that `has_header`."""
    try:
        with ZipFile(source.copy) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                limit = f"the limit of {MAX_UNPACKED_BYTES:,} bytes"
                raise InputError(f"{source.name}: unpacks to more than {limit}; export it as CSV")
        sheets = _sheets(source, results=False)
        if name:
            titles = [title for title in sheets if normalised(title) == normalised(name)]
        else:
            titles = [
                t for t, sheet in sheets.items() if len(sheets) == 1 or has_header(sheet.values)
            ]
        if len(titles) != 1:
            raise InputError(
                f"{source.name}: its sheets are {shown(list(sheets))}; say which to read with "
                'sheet = "..." under the table\'s heading in mapping.toml'
            )
        yield from _rows(source, sheets[titles[0]])
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises errors of a dozen kinds.
        raise InputError(f"{source.name}: not a readable xlsx workbook: {error}") from error


def _sheets(source: Source, *, results: bool) -> dict[str, Any]:
    from openpyxl import load_workbook  # It takes 70 ms to load.

    with warnings.catch_warnings(action="ignore"):
        sheets = load_workbook(source.copy, read_only=True, data_only=results).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some exporters state too small a size.
    return {sheet.title: sheet for sheet in sheets}


def _rows(source: Source, sheet: Any) -> Iterator[list[object]]:
    """openpyxl gives formulas or their results, so a sheet that has formulas is read both ways."""
    results = None
    for number, row in enumerate(sheet.iter_rows()):
        if number >= MAX_SHEET_ROWS:
            raise InputError(f"{source.name}: over the limit of {MAX_SHEET_ROWS:,} rows")
        if any(cell.data_type == "f" for cell in row):
            results = results or enumerate(_sheets(source, results=True)[sheet.title].iter_rows())
            computed = next(cells for index, cells in results if index == number)
            yield [_result(*pair) for pair in zip(row, computed, strict=True)]
        else:
            yield [_value(cell) for cell in row]


def _result(formula: Any, result: Any) -> object:
    absent = formula.data_type == "f" and result.value is None and result.data_type == "n"
    return UNCALCULATED if absent else _value(result)


def _value(cell: Any) -> object:
    value = cell.value
    if isinstance(value, datetime | time):
        return _time(value, _codes(cell.number_format))
    if type(value) in (int, float):
        codes = _codes(cell.number_format)
        if "%" in codes:
            return f"{Decimal(repr(value)).scaleb(2)}%"
        if not codes.strip("0") and type(value) is int:
            return str(value).zfill(len(codes))
    return value


@lru_cache(maxsize=256)
def _codes(number_format: str) -> str:
    """A number format without its literal text, colours and locale."""
    return re.sub(r'"[^"]*"|\\.|\[[^]]*\]', "", number_format).lower()


def _time(moment: datetime | time, codes: str) -> str:
    """As precise as the cell is shown, or as its value needs if that is finer."""
    if moment.microsecond or "s.0" in codes:
        return moment.isoformat(timespec="milliseconds")
    if moment.second or "s" in codes:
        return moment.isoformat(timespec="seconds")
    if isinstance(moment, time) or moment.time() != time() or "h" in codes:
        return moment.isoformat(timespec="minutes")
    return moment.date().isoformat()
