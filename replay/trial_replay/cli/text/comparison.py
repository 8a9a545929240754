"""Designs side by side, a column for each, within the width of a terminal."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

from rich.cells import cell_len

from trial_replay.cli.terminal import WIDTH, table, wrapped
from trial_replay.simulation.result import SimulatedDesign, Simulation
from trial_replay.simulation.wording import Column, performance_cells, sections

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


def simulation_lines(result: Simulation) -> Iterator[str]:
    """Yield a table for each scenario, with a column for each design and its balanced twin."""
    first = result.designs[0]
    yield from wrapped(
        f"Simulated: {result.reps:,} runs of each design, seed {result.seed}. Type I errors are "
        f"from {first.null_reps:,} runs in which no arm differs. ± is one Monte Carlo standard "
        f"error. A {first.better} outcome is better."
    )
    names, legend = headings([design.name for design in result.designs])
    yield from legend
    for scenario, designs in [
        (result.scenario, result.designs),
        *((each.scenario, each.designs) for each in result.also),
    ]:
        yield from ("", f"Under {scenario}")
        yield from side_by_side(list(_columns(names, designs, result.alpha)))
    yield from note_lines(result.notes)
    if result.saved:
        yield from ("", f"Saved one simulated trial as {result.saved}")


def _columns(
    names: list[str], designs: list[SimulatedDesign], alpha: float
) -> Iterator[tuple[str, Column]]:
    """Yield a named column for each design. A balanced twin follows the designs that share it."""
    twins = [design.balanced.model_dump_json() for design in designs]
    for name, design, twin, next_twin in zip(names, designs, twins, [*twins[1:], ""], strict=True):
        yield name, performance_cells(design, alpha)
        if twin != next_twin:
            yield "balanced", performance_cells(design.balanced, alpha)
