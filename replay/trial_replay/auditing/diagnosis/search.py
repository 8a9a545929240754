"""Splitting the rows that failed into groups, each with every cause that fits all of it."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.progress import report_progress
from trial_replay.arrays import Bools, Ints
from trial_replay.auditing.diagnosis import data, settings, timing
from trial_replay.auditing.diagnosis.hypothesis import Family, Hypothesis, Inquiry
from trial_replay.auditing.fit import Link
from trial_replay.auditing.scope import Scope
from trial_replay.history.record import UNDECLARED

FAMILIES: tuple[Family, ...] = (
    timing.look_ahead,
    timing.superseded,
    data.pending_as_failure,
    data.pooled_strata,
    data.correction_ignored,
    data.flipped_outcome,
    data.swapped_arms,
    timing.shifted,
    settings.wrong_gamma,
    settings.wrong_epsilon,
    settings.wrong_prior,
)
"""Each yields hypotheses. Where several fit equally well, the earlier is named first."""

PROBES, SAMPLE, MOST_GROUPS = 24, 400, 6
MOSTLY = 0.9
"""A cause must explain this share of the failures from its first to its last, or it fits by luck."""


@dataclass(frozen=True, eq=False)
class Group:
    rows: Ints
    hypotheses: list[Hypothesis]
    """The best for each cause that fits, best first."""


def diagnose(scope: Scope, link: Link, failed: Ints, passed: Ints) -> list[Group]:
    found: list[Group] = []
    # Updates and decisions are each in order of time, which tells where a fault began and ended.
    left = failed[np.argsort(scope.views.assigned[failed], kind="stable")]
    while (
        len(left) and len(found) < MOST_GROUPS and (group := _next_group(scope, link, left, passed))
    ):
        left = left[~np.isin(left, group.rows)]
        same = [each for each in found if _is_same_fault(scope, each, group)]
        if same:
            found[found.index(same[0])] = replace(
                same[0], rows=np.union1d(same[0].rows, group.rows)
            )
        else:
            found.append(replace(group, rows=np.sort(group.rows)))
    return found + [Group(np.sort(left), [])] * bool(len(left))


def _is_same_fault(scope: Scope, known: Group, new: Group) -> bool:
    """A fitted value that is slightly off leaves stragglers among the rows that it does explain."""
    span, times = scope.views.assigned[known.rows], scope.views.assigned[new.rows]
    among = span.min() <= np.median(times) <= span.max() or len(times) * 20 <= len(span)
    best = known.hypotheses[0]
    return any(
        each.cause == best.cause and (among or each.text == best.text) for each in new.hypotheses
    )


def _next_group(scope: Scope, link: Link, left: Ints, passed: Ints) -> Group | None:
    """Fit to all that is left; failing that, to its start or its end, where one fault may be alone."""
    quarter = len(left) // 4
    parts = [left, *([left[:quarter], left[-quarter:]] if quarter >= 2 else [])]
    undeclared = bool((scope.record.draws[left] == UNDECLARED).any())
    for part in parts:
        inquiry = Inquiry(scope, link, _spread(part, PROBES), lenient=False)
        hypotheses = []
        for done, family in enumerate(FAMILIES):
            report_progress("Looking for causes", done, len(FAMILIES))
            hypotheses += family(inquiry)
        report_progress("Looking for causes", 1, 1)
        for lenient in (False, True)[: 1 + undeclared]:
            if group := _choose(replace(inquiry, lenient=lenient), hypotheses, left, passed):
                return group
    return None


def _spread(rows: Ints, most: int) -> Ints:
    return (
        rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).round().astype(int)]
    )


def _choose(
    inquiry: Inquiry, hypotheses: list[Hypothesis], left: Ints, passed: Ints
) -> Group | None:
    """Sift on the probes, then on a sample, and try only the winner on every row."""
    sample = _spread(left, SAMPLE)
    likely = [each for each in hypotheses if inquiry.explained(each, inquiry.probes).mean() >= 0.5]
    scored = [(each, inquiry.explained(each, sample)) for each in likely]
    scored = [(each, fits) for each, fits in scored if _is_no_fluke(fits)]
    if not scored:
        return None
    widest = max((fits for _, fits in scored), key=np.sum)
    fitting = [(each, fits) for each, fits in scored if fits[widest].mean() >= 0.98]
    # A hypothesis should also fit the rows that passed while the fault lasted.
    times, during = (
        inquiry.scope.views.assigned[passed],
        inquiry.scope.views.assigned[sample[widest]],
    )
    bystanders = _spread(passed[(times >= during.min()) & (times <= during.max())], 2 * PROBES)
    agreeing = [
        pair
        for pair in fitting
        if inquiry.explained(pair[0], bystanders).sum() >= MOSTLY * len(bystanders)
    ]
    ranked = _best_of_each_cause(
        replace(inquiry, probes=_spread(sample[widest], 4 * PROBES)), agreeing or fitting
    )
    explained = np.zeros(len(left), dtype=bool)
    for each in ranked:
        explained[~explained] = inquiry.explained(each, left[~explained])
    return Group(left[explained], ranked)


def _is_no_fluke(fits: Bools) -> bool:
    places = np.flatnonzero(fits)
    enough = len(places) >= min(2, len(fits))
    return bool(enough and fits[places[0] : places[-1] + 1].mean() >= MOSTLY)


def _best_of_each_cause(
    inquiry: Inquiry, fitting: list[tuple[Hypothesis, Bools]]
) -> list[Hypothesis]:
    """A later hypothesis, such as a less round value, must do clearly better to displace an earlier."""
    left = [(each, fits.sum(), inquiry.loss(each) / len(inquiry.probes)) for each, fits in fitting]
    ranked = []
    while left:
        most = max(count for _, count, _ in left)
        least = min(loss for _, count, loss in left if count == most)
        best = next(each for each, count, loss in left if count == most and loss <= least + 0.3)
        ranked.append(best)
        left = [entry for entry in left if entry[0].cause != best.cause]
    return ranked
