"""π from a file of posterior draws: a row for each draw, and a column for each arm."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from trial_ledger.design import Design
from trial_ledger.errors import InputError, shown
from trial_ledger.importing.files import copied_file
from trial_ledger.importing.formats import HEADER_ROWS, Page, read_pages
from trial_ledger.importing.mapping import Spelling
from trial_ledger.importing.names import folded
from trial_ledger.importing.numbers import DecimalCommas, Number
from trial_replay.numerics.arrays import Floats


def shares_of_wins(path: Path, design: Design) -> tuple[Floats, Floats, int]:
    """Each arm's share of the draws that it wins, a tie split equally; its SE; and the draws."""
    wanted = [folded(arm) for arm in design.arms]

    def score(row: Sequence[str]) -> tuple[int, int]:
        return len(set(wanted) & set(map(folded, row))), 0

    sums, draws = np.zeros((2, len(wanted))), 0
    with copied_file(path, str(path)) as source:
        pages = read_pages(source, None, score)
        first = next(pages, Page([1], [[]]))
        at = first.rows.index(max(first.rows[:HEADER_ROWS], key=score))
        header, reader = list(map(folded, first.rows[at])), Number(Spelling(), DecimalCommas())
        if any(header.count(arm) != 1 for arm in wanted):
            found = shown(first.rows[at])
            raise InputError(f"{path}: needs one column for each of {design.arms}; found {found}")
        for page in chain([Page(first.numbers[at + 1 :], first.rows[at + 1 :])], pages):
            values = _values(
                path,
                page,
                {arm: header.index(folded(arm)) for arm in design.arms},
                len(header),
                reader,
            )
            values *= 1 if design.outcome.better == "higher" else -1
            wins = values == values.max(0, initial=-np.inf)
            wins = wins / wins.sum(0)
            sums, draws = sums + np.sum([wins, wins**2], -1), draws + values.shape[1]
    if not draws:
        raise InputError(f"{path}: there are no draws below the header")
    pi, squares = sums / draws
    return pi, np.sqrt(np.maximum(squares - pi**2, 0) / draws), draws


def _values(path: Path, page: Page, columns: dict[str, int], width: int, reader: Number) -> Floats:
    """(arms, draws)."""
    rows = [(number, row) for number, row in zip(*page, strict=True) if "".join(row).strip()]
    cells = {
        arm: [row[at].strip() if at < len(row) else "" for _, row in rows]
        for arm, at in columns.items()
    }
    reader.survey(list(chain(*cells.values())))
    values = np.empty((len(columns), len(rows)))
    for place, (number, row) in enumerate(rows):
        if "".join(row[width:]).strip():
            raise InputError(f"{path}, row {number}: more cells than the header's {width}")
        for column, arm in enumerate(columns):
            try:
                values[column, place] = reader.read(cells[arm][place])
            except ValueError as error:
                where = f"{path}, row {number}, column {arm}"
                raise InputError(f"{where} = {shown(cells[arm][place])}: not a number") from error
    return values
