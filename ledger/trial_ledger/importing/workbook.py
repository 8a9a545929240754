"""A sheet of an xlsx workbook as text, with nothing lost that the sheet shows or holds."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook

from trial_ledger.errors import InputError, shown
from trial_ledger.importing.files import Source
from trial_ledger.importing.formats import HEADER_ROWS, HeaderScore, cell_text
from trial_ledger.importing.names import folded

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_ROWS = 1_048_576
UNCALCULATED = "#UNCALCULATED"
"""Stands for a formula that was saved without its result."""


def sheet_rows(source: Source, name: str | None, score: HeaderScore) -> Iterator[list[str]]:
    try:
        with ZipFile(source.copy) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                limit = f"the limit of {MAX_UNPACKED_BYTES:,} bytes"
                raise InputError(f"{source.name}: unpacks to more than {limit}; export it as CSV")
        sheets = _sheets(source, results=False)
        if (title := _title(sheets, name, score)) is None:
            raise InputError(
                f"{source.name}: its sheets are {shown(list(sheets))}; say which to read with "
                'sheet = "..." under the table\'s heading in mapping.toml'
            )
        yield from _rows(source, sheets, title)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises errors of a dozen kinds.
        raise InputError(f"{source.name}: not a readable xlsx workbook: {error}") from error


def _sheets(source: Source, *, results: bool) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        sheets = load_workbook(source.copy, read_only=True, data_only=results).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some exporters state too small a size.
    return {sheet.title: sheet for sheet in sheets}


def _title(sheets: dict[str, Any], name: str | None, score: HeaderScore) -> str | None:
    """The sheet of that name, or else the only one that names any of our columns."""
    if name:
        titles = [title for title in sheets if folded(title) == folded(name)]
    else:
        titles = [
            title for title in sheets if len(sheets) == 1 or _has_header(sheets[title], score)
        ]
    return titles[0] if len(titles) == 1 else None


def _has_header(sheet: Any, score: HeaderScore) -> bool:
    return any(score([*map(cell_text, row)])[0] for row in islice(sheet.values, HEADER_ROWS))


def _rows(source: Source, sheets: dict[str, Any], title: str) -> Iterator[list[str]]:
    """The library gives formulas or their results, and a result that is absent as a blank."""
    results = None
    for number, row in enumerate(sheets[title].iter_rows()):
        if number >= MAX_SHEET_ROWS:
            raise InputError(f"{source.name}: over the limit of {MAX_SHEET_ROWS:,} rows")
        if any(cell.data_type == "f" for cell in row):
            results = results or enumerate(_sheets(source, results=True)[title].iter_rows())
            computed = next(cells for index, cells in results if index == number)
            yield [_result(*pair) for pair in zip(row, computed, strict=True)]
        else:
            yield [_text(cell) for cell in row]


def _result(formula: Any, result: Any) -> str:
    absent = formula.data_type == "f" and result.value is None and result.data_type == "n"
    return UNCALCULATED if absent else _text(result)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime | time):
        return _time(value, _codes(cell.number_format))
    if type(value) in (int, float):
        codes = _codes(cell.number_format)
        if "%" in codes:
            return f"{Decimal(repr(value)).scaleb(2)}%"
        if not codes.strip("0") and type(value) is int:
            return str(value).zfill(len(codes))
    return cell_text(value)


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
