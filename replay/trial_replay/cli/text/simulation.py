"""A simulation, for the terminal."""

from collections.abc import Iterator

from trial_replay.cli.terminal import wrapped
from trial_replay.cli.text.comparison import headings, note_lines, side_by_side
from trial_replay.simulation.result import SimulatedDesign, Simulation
from trial_replay.simulation.wording import Column, performance_cells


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
