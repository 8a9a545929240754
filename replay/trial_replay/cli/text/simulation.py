"""A simulation, for the terminal."""

from collections.abc import Iterator

from trial_replay.cli.terminal import wrapped
from trial_replay.cli.text.comparison import (
    Column,
    headings,
    note_lines,
    percent,
    side_by_side,
    with_error,
)
from trial_replay.simulation.result import (
    METHOD_NAMES,
    Contrast,
    Performance,
    SimulatedDesign,
    Simulation,
)

BENEFIT = "Patient benefit"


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
        yield from side_by_side(_columns(names, designs, result.alpha))
    yield from note_lines(result.notes)
    if result.saved:
        yield from ("", f"Saved one simulated trial as {result.saved}")


def _columns(
    names: list[str], designs: list[SimulatedDesign], alpha: float
) -> list[tuple[str, Column]]:
    """Return a named column for each design. A balanced twin follows the designs that share it."""
    columns = []
    for index, (name, design) in enumerate(zip(names, designs, strict=True)):
        change = {(BENEFIT, "change from balanced"): with_error(design.change_from_balanced, "+")}
        columns.append((name, _benefit(design) | change | _rest(design, alpha)))
        following = designs[index + 1 : index + 2]
        if not following or following[0].balanced.model_dump_json() != (
            design.balanced.model_dump_json()
        ):
            columns.append(("balanced", _benefit(design.balanced) | _rest(design.balanced, alpha)))
    return columns


def _benefit(found: Performance) -> Column:
    return {(BENEFIT, "expected total outcome"): with_error(found.benefit.expected_total)}


def _rest(found: Performance, alpha: float) -> Column:
    cells = {(BENEFIT, "share on the best arm"): percent(found.benefit.share_on_best)}
    for state, reward in enumerate(found.benefit.reward_by_latent, 1):
        cells[BENEFIT, f"mean outcome, latent state {state}"] = with_error(reward)
    enrolled = "Enrolled participants"
    cells[enrolled, "number"] = with_error(found.size)
    cells[enrolled, "total outcome"] = with_error(found.outcome_total)
    cells |= {(enrolled, f"on {arm}"): with_error(each) for arm, each in found.assigned.items()}
    cells |= {("Highest final π", arm): percent(each) for arm, each in found.selected.items()}
    return cells | precision_and_reliability(found, alpha)


def precision_and_reliability(found: Performance, alpha: float) -> Column:
    """Return one design's cells for its contrasts, its balance and its stopping rule."""
    cells: Column = {}
    for contrast in found.contrasts:
        cells |= _contrast(contrast, alpha)
    balance, luck, stopping = found.balance, found.early_luck, found.stopping
    section = "Reliability of the allocation"
    cells[section, "smallest arm"] = with_error(balance.smallest_arm)
    cells[section, "smallest arm, 2.5% quantile"] = f"{balance.smallest_arm_low:,.0f}"
    if balance.wrong_way:
        cells[section, "a worse arm ahead by over 10%"] = percent(balance.wrong_way)
    if luck:
        section = f"Later share on the best arm, by how the first {luck.first} outcomes fell for it"
        cells[section, "badly"] = percent(luck.after_bad_start)
        cells[section, "well"] = percent(luck.after_good_start)
    if stopping:
        section = "The design's own stopping rule"
        cells[section, "stops early"] = percent(stopping.early)
        cells[section, "names a winner"] = percent(stopping.winner)
        cells[section, "names one when no arm differs"] = percent(stopping.winner_if_no_difference)
    return cells


def _contrast(found: Contrast, alpha: float) -> Column:
    section = (
        f"Precision and reliability of {found.arm} − {found.against}: "
        f"{METHOD_NAMES[found.method]}, two-sided {100 * alpha:g}%"
    )
    cells = {
        "bias": with_error(found.bias, "+"),
        "SD": with_error(found.sd),
        "interval width": with_error(found.width),
        "coverage": percent(found.coverage),
        "power": percent(found.power),
        "type I error": percent(found.type_one_error),
    }
    if found.no_interval.mean:
        cells["too few for an interval"] = percent(found.no_interval)
    return {(section, label): cell for label, cell in cells.items()}
