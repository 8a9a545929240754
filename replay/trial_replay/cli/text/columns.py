"""Figures side by side, a column for each design, within the width of a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from trial_ledger.text import places
from trial_replay.cli.common import table
from trial_replay.simulation.result import Figure

WIDTH = 100
LONGEST_HEADING = 20

Column = dict[tuple[str, str], str]
"""Cells, by their section and their row's label."""


def with_error(found: Figure | None, sign: str = "") -> str:
    if found is None:
        return "-"
    if not found.se and found.mean.is_integer():
        return f"{found.mean:{sign},.0f}" if found.mean else "0"
    form = f"z,.{places(found.se, found.mean)}f"
    error = f" ±{found.se:{form}}" if found.se > 1e-9 * abs(found.mean) else ""
    return f"{found.mean:{sign}{form}}{error}"


def percent(found: Figure | None) -> str:
    if found is None:
        return "-"
    return f"{found.mean:.1%}" + (f" ±{max(100 * found.se, 0.1):.1f}" if found.se > 1e-9 else "")


def paragraph(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent=indent)


def noted(notes: Iterable[str]) -> Iterator[str]:
    for note in notes:
        yield from ("", *paragraph(f"Note: {note}", " " * len("Note: ")))


def headings(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names, or numbers in their place if they are long; and the lines that explain those."""
    if max(map(len, names)) <= LONGEST_HEADING and len(set(names)) == len(names):
        return list(names), []
    numbers = [f"design {number}" for number in range(1, len(names) + 1)]
    return numbers, [f"  {number}: {name}" for number, name in zip(numbers, names, strict=True)]


def side_by_side(columns: Sequence[tuple[str, Column]]) -> list[str]:
    """One table, or several where the columns would not fit."""
    fitting = len(columns)
    while fitting > 1 and max(map(len, _table(columns[:fitting]))) > WIDTH:
        fitting -= 1
    return _table(columns[:fitting]) + (
        side_by_side(columns[fitting:]) if columns[fitting:] else []
    )


def _table(columns: Sequence[tuple[str, Column]]) -> list[str]:
    sections: dict[str, dict[str, None]] = {}
    for _, cells in columns:
        for section, label in cells:
            sections.setdefault(section, {})[label] = None
    rows = [
        [label, *(cells.get((section, label), "-") for _, cells in columns)]
        for section, labels in sections.items()
        for label in labels
    ]
    heading, *body = table(["", *(name for name, _ in columns)], rows)
    lines = ["", heading]
    for section, labels in sections.items():
        lines += [section, *body[: len(labels)]]
        body = body[len(labels) :]
    return lines
