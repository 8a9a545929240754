"""Figures side by side, a column for each design, within the width of a terminal."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from rich.cells import cell_len

from trial_ledger.text import places
from trial_replay.cli.terminal import WIDTH, table, wrapped
from trial_replay.simulation.result import Figure

LONGEST_HEADING = 20

Column = dict[tuple[str, str], str]
"""Cells, by their section and their row's label."""


def with_error(found: Figure | None, sign: str = "") -> str:
    """Return a simulated figure as "mean ±SE", to the places that its error warrants."""
    if found is None:
        return "-"
    if not found.se and found.mean.is_integer():
        return f"{found.mean:{sign},.0f}" if found.mean else "0"
    form = f"z,.{places(found.se, found.mean)}f"
    error = f" ±{found.se:{form}}" if found.se > 1e-9 * abs(found.mean) else ""
    return f"{found.mean:{sign}{form}}{error}"


def percent(found: Figure | None) -> str:
    """Return a simulated proportion as "12.3% ±0.4"."""
    if found is None:
        return "-"
    return f"{found.mean:.1%}" + (f" ±{max(100 * found.se, 0.1):.1f}" if found.se > 1e-9 else "")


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
    keys = list(dict.fromkeys(key for _, cells in columns for key in cells))
    rows = [[key[1], *(cells.get(key, "-") for _, cells in columns)] for key in keys]
    heading, *lines = table(["", *(name for name, _ in columns)], rows)
    yield heading
    for section in dict.fromkeys(section for section, _ in keys):
        yield section
        yield from (line for line, key in zip(lines, keys, strict=True) if key[0] == section)
