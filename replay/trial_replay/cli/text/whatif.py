"""A what-if, for the terminal."""

import math
from collections.abc import Iterator

from trial_ledger.text import decimals_to_show
from trial_replay.cli.terminal import wrapped
from trial_replay.cli.text.comparison import headings, note_lines, side_by_side
from trial_replay.counterfactual.result import Counterfactual, Shadow, Spread, WhatIf
from trial_replay.simulation.result import Figure, Performance
from trial_replay.simulation.wording import Column, benefit, precision_and_reliability, with_error

EXPECTED, COUNTS = "Expected counts, Σq", "Realised counts"


def whatif_lines(result: WhatIf) -> Iterator[str]:
    """Yield the tables of the shadow, the counterfactual reruns and the fresh runs."""
    factual, start = result.factual, result.from_decision
    takeover = f" The other designs take over at decision {start:,}." if start > 1 else ""
    yield from wrapped(
        f"{result.trial}: {factual.size:,} participants, and {factual.outcomes:,} outcomes that "
        f"total {factual.outcome_total:,.10g}. A {result.better} outcome is better.{takeover}"
    )
    names, legend = headings([design.name for design in result.designs])
    yield from legend
    yield from ("", "SHADOW: each design's q on the factual history. A calculation.")
    shadows = [
        (name, _shadow(each.shadow)) for name, each in zip(names, result.designs, strict=True)
    ]
    yield from side_by_side([("factual", _expected(factual.expected)), *shadows])
    if factual.fresh and result.balanced:
        yield from _counterfactuals(result, names)
        yield from _fresh_runs(result, names, factual.fresh, result.balanced)
    yield from note_lines(result.notes)


def _expected(sums: dict[str, float]) -> Column:
    return {(EXPECTED, arm): "-" if math.isnan(q) else f"{q:,.1f}" for arm, q in sums.items()}


def _shadow(shadow: Shadow) -> Column:
    section, first = "Against the factual q", shadow.first_difference
    cells = _expected(shadow.expected)
    cells[section, "first decision that differs"] = f"{first:,}" if first else "none"
    if not math.isnan(shadow.expected_moves):
        cells[section, "participants moved, expected"] = f"{shadow.expected_moves:,.1f}"
    if shadow.stops_after is not None:
        cells[section, "would have stopped after"] = f"{shadow.stops_after:,}"
    return cells


def _range(found: Spread, sign: str = "") -> str:
    if not (width := found.high - found.low):
        return with_error(Figure(mean=found.low, se=0), sign)
    digits = (
        0 if found.low.is_integer() or width >= 10 else decimals_to_show(width / 10, found.mean)
    )
    return f"{found.low:{sign}z,.{digits}f} to {found.high:{sign}z,.{digits}f}"


def _counterfactuals(result: WhatIf, names: list[str]) -> Iterator[str]:
    yield ""
    yield from wrapped(
        f"COUNTERFACTUAL: the trial rerun {result.reps:,} times, seed {result.seed}. A model-based "
        "simulation, which flatters the rule that was run: read it beside the two other models. "
        "± is one Monte Carlo standard error."
    )
    found = [each.counterfactual for each in result.designs if each.counterfactual]
    stops = any(each.size.mean < result.factual.size for each in found)
    columns = [
        (name, _counterfactual(each, result, stops=stops))
        for name, each in zip(names, found, strict=True)
    ]
    counts = {(COUNTS, arm): f"{count:,}" for arm, count in result.factual.assigned.items()}
    yield from side_by_side([("factual", dict.fromkeys(columns[0][1], "") | counts), *columns])


def _counterfactual(found: Counterfactual, result: WhatIf, *, stops: bool) -> Column:
    cells: Column = {}
    for model, runs in (
        ("with the arms as the final posterior has them", found),
        ("if no arm differs", found.no_difference),
        (f"if outcomes drift over time (fitted: {result.drift:+.2g} in all)", found.drift),
    ):
        section = f"Change in total outcome {model}"
        cells[section, "mean"] = with_error(runs.outcome_total_change, "+")
        cells[section, "95% of runs"] = _range(runs.outcome_total_change, "+")
    cells |= {(COUNTS, arm): with_error(each) for arm, each in found.assigned.items()}
    cells[COUNTS, "given another arm"] = with_error(found.moved)
    if stops:
        section = "Enrolled only (the changes above give the rest the selected arm)"
        cells[section, "number"] = with_error(found.size)
        cells[section, "change in total outcome"] = with_error(found.enrolled_total_change, "+")
    return cells


def _fresh_runs(
    result: WhatIf, names: list[str], own: Performance, balanced: Performance
) -> Iterator[str]:
    yield ""
    yield f"FRESH RUNS: {own.reps:,} trials from the final posterior, with no factual arm or outcome."
    others = [(name, each.fresh) for name, each in zip(names, result.designs, strict=True)]
    columns = [
        (name, benefit(found) | precision_and_reliability(found, result.alpha))
        for name, found in [("as run", own), *others, ("balanced", balanced)]
        if found
    ]
    yield from side_by_side(columns)
