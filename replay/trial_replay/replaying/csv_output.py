"""CSV that a spreadsheet opens safely: numbers at full precision, and text that stays text."""

import csv
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
from pydantic_core import to_json

from trial_ledger.text import printable

ROWS_AT_ONCE = 8192


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


class _Lines(list[str]):
    write = list.append


def write_csv(
    stream: TextIO,
    header: Sequence[str],
    text_columns: Sequence[Sequence[str] | Any],
    number_columns: Sequence[Any],
) -> None:
    """Text columns, then arrays of one or more number columns each. NaN is an empty cell."""
    csv.writer(stream, lineterminator="\n").writerow(map(as_text, header))
    for start in range(0, len(text_columns[0]), ROWS_AT_ONCE):
        rows, texts = slice(start, start + ROWS_AT_ONCE), _Lines()
        csv.writer(texts, lineterminator="\n").writerows(
            zip(*(map(as_text, column[rows]) for column in text_columns), strict=True)
        )
        # The JSON writer prints floats in their shortest exact form, several times faster than repr.
        numbers = to_json(np.column_stack([column[rows] for column in number_columns]).tolist())
        lines = numbers.decode()[2:-2].replace("NaN", "").split("],[")
        stream.write(
            "".join([f"{text[:-1]},{line}\n" for text, line in zip(texts, lines, strict=True)])
        )
