"""What the allocation test saw, in words and counts."""

import numpy as np

from trial_ledger.text import plural
from trial_replay.auditing.allocation.blocks import Blocks
from trial_replay.auditing.allocation.evalue import Term
from trial_replay.auditing.allocation.patterns import LONGEST_SHORT_LAG, earlier_arm
from trial_replay.auditing.allocation.sequences import Assignments
from trial_replay.numerics.arrays import Bools

SHOWN = 12
RARE = 0.01


def figure(log_e: float) -> str:
    """An e-value, from its natural logarithm."""
    if log_e < np.log(0.001):
        return "under 0.001"
    return f"{np.exp(log_e):.3g}" if log_e < np.log(1000) else f"about 1e{log_e / np.log(10):.0f}"


def seen(term: Term, data: Assignments, arms: list[str]) -> tuple[str, float]:
    """A sentence with the counts behind a term, and how far the first is from what q expects."""
    rows, noun = term.rows, term.grouping.noun
    where = f"Over {plural(len(rows), 'decision')}"
    if term.level is None:
        where += f", taking each {noun} by itself"
    elif len(term.grouping.levels) > 1:
        where += f" in {noun} {term.grouping.levels[term.level]}"
    q, counts, gaps = np.nan_to_num(data.q[rows]), [], []
    q /= np.maximum(q.sum(1, keepdims=True), 1e-300)
    for what, cells in _events(term, data, arms).items():
        cells = cells & ~np.isnan(data.upper[rows, None])
        count, expected = int(cells[np.arange(len(rows)), data.arm[rows]].sum()), (q * cells).sum()
        counts.append(
            f"{what} was given {plural(count, 'time')} against {_expected(expected)} expected"
        )
        gaps.append(float(abs(count - expected)))
    sentence = f"{where}, {', and '.join(counts)}."
    rare = int((data.upper[rows] < RARE).sum())
    if rare > 5 * (expected := q[q < RARE].sum()) + 1:
        sentence += (
            f" An arm with q under {RARE} was given {plural(rare, 'time')} against "
            f"{_expected(expected)} expected."
        )
    short = 0 < term.alternative.lag <= max(LONGEST_SHORT_LAG, 2 * len(arms))
    if term.alternative.kind in ("repeat", "cycle") and short and term.level is not None:
        middle = rows[max(len(rows) - SHOWN, 0) // 2 :][:SHOWN]
        sentence += f" Part of it runs {', '.join(arms[arm] for arm in data.arm[middle])}."
    return sentence, gaps[0]


def _expected(count: float) -> str:
    return f"{count:,.1f}" if count >= 0.1 else f"{count:.2g}"


def _events(term: Term, data: Assignments, arms: list[str]) -> dict[str, Bools]:
    """What to count, by name: at each of the term's decisions, the arms that would count."""
    alternative, q, one_hot = term.alternative, data.q[term.rows], np.eye(len(arms), dtype=bool)
    if alternative.arms:
        return {f"arm {arms[arm]}": one_hot[np.full(len(q), arm)] for arm in alternative.arms}
    if alternative.kind == "power":
        sign, end = (1, "highest") if alternative.strength > 1 else (-1, "lowest")
        ranked = np.where(data.eligible[term.rows], sign * q, -np.inf)
        return {f"an arm with the {end} q": ranked == ranked.max(1, keepdims=True)}
    lag, restart, grouping = alternative.lag, alternative.restart, term.grouping
    if alternative.kind == "even":
        behind = np.zeros((len(data.arm), len(arms)), dtype=bool)
        for rows in term.sequences:
            excess = np.nancumsum(one_hot[data.arm[rows]] - data.q[rows], 0)[:-1]
            total = excess.cumsum(0)
            total[lag:] -= total[:-lag].copy()
            behind[rows[1:]] = one_hot[(excess - total / lag).argmin(1)]
        return {"the arm furthest behind its share": behind[term.rows]}
    lags = range(1 if alternative.kind == "avoid" else lag, lag + 1)
    earlier = np.array([earlier_arm(data, grouping, back, restart)[term.rows] for back in lags])
    cells = np.roll((earlier[..., None] == np.arange(len(arms))).any(0), alternative.shift, 1)
    when = (
        f"at that position in the previous {restart}"
        if restart
        else f"{plural(lag, 'decision')} earlier"
    )
    names = {
        "cycle": f"the arm {'after' if alternative.shift > 0 else 'before'} the previous one",
        "repeat": f"the same arm as {when}",
        "avoid": "the previous arm" if lag == 1 else f"an arm of the previous {lag} decisions",
    }
    return {names[alternative.kind]: cells}


def likeness(term: Term, arms: list[str]) -> str:
    """The term's alternative, as a phrase."""
    alternative = term.alternative
    strength, named = alternative.strength, " and ".join(arms[arm] for arm in alternative.arms)
    if alternative.restart:
        return f"random numbers that start again at each {alternative.restart}"
    return {
        "power": f"q raised to a power near {strength:g}",
        "tilt": f"{'more' if strength > 1 else 'fewer'} on arm {named} than q gives",
        "override": f"about {strength:.0%} overridden to arm {named}",
        "swap": f"arms {named} swapped",
        "repeat": "runs of one arm"
        if alternative.lag == 1
        else f"a sequence that repeats every {alternative.lag} decisions",
        "cycle": "arms taken in turn",
        "avoid": "recent arms being avoided",
        "even": "counts being evened out",
    }[alternative.kind]


def blocks_seen(blocks: Blocks) -> str:
    """A sentence that names the blocks."""
    *others, last = map(str, blocks.sizes)
    sizes = f"{', '.join(others)} and {last}" if others else last
    within = f" within each {blocks.grouping.noun}" * (len(blocks.grouping.levels) > 1)
    subject = "The burn-in fits" if blocks.burn_in_only else "They fit"
    return f"{subject} permuted blocks of {sizes}{within}, which the design does not mention."
