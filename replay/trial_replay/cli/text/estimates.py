"""Treatment contrasts, for the terminal."""

from collections.abc import Iterator

from trial_ledger.text import decimals_to_show
from trial_replay.cli.terminal import table, wrapped
from trial_replay.cli.text.comparison import note_lines
from trial_replay.inference.result import EstimatedContrast, Estimates, Interval
from trial_replay.simulation.result import METHOD_NAMES
from trial_replay.simulation.wording import percent, with_error


def estimates_lines(result: Estimates) -> Iterator[str]:
    """Yield each arm's mean, and each contrast's intervals with their simulated coverage."""
    errors = [each.se for contrast in result.contrasts for each in contrast.intervals if each.se]
    digits = decimals_to_show(min(errors, default=0.01) / 10, 0)
    yield f"{result.trial}: outcomes as known now. A {result.better} outcome is better."
    yield ""
    rows = [
        [name, f"{arm.assigned:,}", f"{arm.outcomes:,}"]
        + [_number(arm.means[method].estimate, digits) for method in ("naive", "aipw")]
        for name, arm in result.arms.items()
    ]
    yield from table(["arm", "assigned", "outcomes", "naive mean", "AIPW mean"], rows)
    for contrast in result.contrasts:
        yield from ("", f"{contrast.arm} − {contrast.against}")
        yield from _contrast(contrast, result, digits)
    yield ""
    explanation = "The naive interval ignores the adaptation."
    if result.reps:
        explanation += (
            f" Coverage is simulated under this trial's design ({result.reps:,} runs, seed "
            f"{result.seed}): with the arms as fitted, with no difference between them, and with "
            "no difference but time drift. ± is one Monte Carlo standard error."
        )
    yield from wrapped(explanation)
    yield from note_lines(result.notes)


def _number(value: float | None, digits: int, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}z,.{digits}f}"


def _contrast(contrast: EstimatedContrast, result: Estimates, digits: int) -> Iterator[str]:
    header = ["method", "estimate", f"{100 * (1 - result.alpha):.10g}% interval"]
    header += ["coverage: fitted", "no difference", "drift"] * bool(result.reps)
    yield from table(header, [_row(each, digits) for each in contrast.intervals])
    if p := contrast.rerandomisation_p:
        yield f"  Re-randomisation test that no arm changes any outcome: p = {with_error(p)}"


def _row(found: Interval, digits: int) -> list[str]:
    ends = " to ".join(_number(end, digits, "+") for end in (found.low, found.high))
    row = [METHOD_NAMES[found.method], _number(found.estimate, digits, "+")]
    row.append("too few" if found.se is None else ends)
    if coverage := found.coverage:
        row += map(percent, (coverage.fitted, coverage.no_difference, coverage.drift))
    return row
