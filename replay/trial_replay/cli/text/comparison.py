"""Figures side by side, a column for each design, within the width of a terminal."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

from rich.cells import cell_len

from trial_replay.cli.terminal import WIDTH, table, wrapped
from trial_replay.simulation.wording import Column, sections

LONGEST_HEADING = 20


def note_lines(notes: Iterable[str]) -> Iterator[str]:
    """Yield each note as a paragraph after a blank line."""
    for note in notes:
        yield from ("", *wrapped(note, "Note: ", " " * len("Note: ")))


def headings(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return column headings and their legend: long or repeated names give way to numbers."""
    if max(map(len, names)) <= LONGEST_HEADING and len(set(names)) == len(names):
        return list(names), []
    numbers = [f"design {number}" for number in range(1, len(names) + 1)]
    return numbers, [f"  {number}: {name}" for number, name in zip(numbers, names, strict=True)]


def side_by_side(columns: Sequence[tuple[str, Column]]) -> Iterator[str]:
    """Yield named columns as a table in sections, or as several tables if one would be too wide."""
    widths = [max(map(cell_len, [name, *cells.values()])) + 2 for name, cells in columns]
    labels = max(cell_len(label) for _, cells in columns for _, label in cells) + 2
    fitting = max(bisect(list(accumulate(widths)), WIDTH - labels), 1)
    yield from _table(columns[:fitting])
    if columns[fitting:]:
        yield from ("", *side_by_side(columns[fitting:]))


def _table(columns: Sequence[tuple[str, Column]]) -> Iterator[str]:
    labels = sections(cells for _, cells in columns)
    rows = [
        [label, *(cells.get((section, label), "-") for _, cells in columns)]
        for section in labels
        for label in labels[section]
    ]
    lines = iter(table(["", *(name for name, _ in columns)], rows))
    yield next(lines)
    for section in labels:
        yield from (section, *islice(lines, len(labels[section])))
