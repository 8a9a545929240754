"""Splitting the rows that failed into groups, each with every cause that fits all of it."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.progress import report_progress
from trial_replay.arrays import Bools, Ints, distinct_rows
from trial_replay.auditing.diagnosis import data, settings, shifts, timing
from trial_replay.auditing.diagnosis.hypothesis import (
    AS_DESIGNED,
    Family,
    Hypothesis,
    Inquiry,
    spread,
)
from trial_replay.auditing.diagnosis.support import Witnesses
from trial_replay.auditing.fit import Link
from trial_replay.auditing.scope import Scope
from trial_replay.history.record import UNDECLARED

FAMILIES: tuple[Family, ...] = (
    timing.superseded,
    data.swapped_arms,
    settings.wrong_gamma,
    settings.wrong_epsilon,
)
"""Each yields hypotheses. Where several fit equally well, the earlier is named first."""
OUTCOME_FAMILIES: tuple[Family, ...] = (
    timing.look_ahead,
    data.pending_as_failure,
    data.pooled_strata,
    data.correction_ignored,
    data.flipped_outcome,
    shifts.shifted,
    settings.wrong_prior,
)
"""These are tried next, on numbers that were computed from outcomes."""

PROBES, SAMPLE, MOST_GROUPS = 24, 200, 6
COST_OF_A_GAP = 4
"""In a run of failures that one cause explains, this many fits make up for one that it does not."""
NEARLY_ALL = 0.98
NEAR_MISS = 25
"""How many times smaller than under the design a row's squared error is, if it just misses."""


@dataclass(frozen=True, eq=False)
class Group:
    rows: Ints
    hypotheses: list[Hypothesis]
    """The best for each cause that fits, best first."""


def diagnose(scope: Scope, link: Link, failed: Ints, compared: Ints) -> list[Group]:
    """The last group holds the rows that nothing explains, if there are any."""
    if not len(failed):
        return []
    found: list[Group] = []
    left = _in_order(scope, failed)
    passed = _unrepeated(scope, _in_order(scope, np.setdiff1d(compared, failed)))
    for _ in range(MOST_GROUPS):
        if not len(left) or not (group := _next_group(scope, link, left, passed)):
            break
        left = left[~np.isin(left, group.rows)]
        if same := next((each for each in found if _is_same_fault(scope, each, group)), None):
            found[found.index(same)] = replace(same, rows=np.union1d(same.rows, group.rows))
        else:
            found.append(group)
    scope.suspected += [replace(group.hypotheses[0], digits=0) for group in found]
    return found + [Group(np.sort(left), [])] * bool(len(left))


def _in_order(scope: Scope, rows: Ints) -> Ints:
    """Decisions and updates together, in order of time."""
    return rows[np.argsort(scope.views.assigned[rows], kind="stable")]


def _unrepeated(scope: Scope, rows: Ints) -> Ints:
    """A number that is copied to each participant until the next update is one piece of evidence."""
    views, record = scope.views[rows], scope.record[rows]
    cells = np.nan_to_num(np.hstack([record.pi.value, record.q.value]))
    update = np.where(cells.any(-1), 0, views.update)
    return rows[np.sort(distinct_rows(views.assigned, views.stratum, update, *cells.T)[0])]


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
    distinct = _unrepeated(scope, left)
    quarter, sample = len(distinct) // 4, spread(distinct, SAMPLE)
    undeclared = bool((scope.record.draws[left] == UNDECLARED).any())
    for part in (distinct, distinct[:quarter], distinct[-quarter:])[: 3 if quarter else 1]:
        inquiry = Inquiry(scope, link, _probes(scope, part))
        hypotheses = _hypotheses(inquiry)
        for lenient in (False, True)[: 1 + undeclared]:
            inquiry = replace(inquiry, lenient=lenient)
            if group := _choose(inquiry, hypotheses, sample, passed):
                rows = _between_others(scope, left, group.rows, sample)
                return replace(group, rows=_explained_by_any(inquiry, group.hypotheses, rows))
    return None


def _probes(scope: Scope, rows: Ints) -> Ints:
    """From each stretch of the rows, the one whose history is least in doubt."""
    ties = scope.replay.history.tied(scope.views[rows])
    stretches = np.array_split(np.arange(len(rows)), min(PROBES, len(rows)))
    return rows[[stretch[ties[stretch].argmin()] for stretch in stretches]]


def _hypotheses(inquiry: Inquiry) -> list[Hypothesis]:
    families = FAMILIES + OUTCOME_FAMILIES * inquiry.rests_on_outcomes
    hypotheses = list(inquiry.scope.suspected)
    for done, family in enumerate(families, 1):
        hypotheses += family(inquiry)
        report_progress("Looking for causes", done, len(families))
    return hypotheses


def _choose(
    inquiry: Inquiry, hypotheses: list[Hypothesis], sample: Ints, passed: Ints
) -> Group | None:
    """Sift on the probes and then on a sample. Rank those that explain the most of it."""
    likely = [each for each in hypotheses if inquiry.is_likely(each)]
    tried = [(each, inquiry.explained(each, sample)) for each in likely]
    while tried:
        widest = max((_main_run(fits) for _, fits in tried), key=np.count_nonzero)
        if not widest.any():
            break
        fitting = [each for each, fits in tried if fits[widest].mean() >= NEARLY_ALL]
        if ranked := _best_of_each_cause(Witnesses(inquiry, sample[widest], passed), fitting):
            return Group(sample[widest], ranked)
        tried = [(each, fits) for each, fits in tried if each not in fitting]
    return None


def _main_run(fits: Bools) -> Bools:
    """A fault lasts a while. A hypothesis whose fits are mostly scattered has them by luck."""
    score = np.append(0, np.where(fits, 1, -COST_OF_A_GAP).cumsum())
    after = int((score - np.minimum.accumulate(score)).argmax())
    first = int(score[: after + 1].argmin())
    run = np.zeros_like(fits)
    run[first:after] = fits[first:after]
    return run if run.sum() >= 2 / 3 * fits.sum() else np.zeros_like(fits)


def _between_others(scope: Scope, rows: Ints, run: Ints, sample: Ints) -> Ints:
    """The rows from the sample's last one before a run to its first one after."""
    times = scope.views.assigned
    before = sample[: np.argmax(sample == run[0])]
    after = sample[np.argmax(sample == run[-1]) + 1 :]
    earliest, latest = times[before].max(initial=0), times[after].min(initial=scope.size)
    return np.sort(rows[(times[rows] >= earliest) & (times[rows] <= latest)])


def _best_of_each_cause(witnesses: Witnesses, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    supports = [(round(witnesses.support(each), 1), each) for each in hypotheses]
    best: dict[str, Hypothesis] = {}
    for support, each in sorted(supports, key=lambda pair: -pair[0]):
        if support > 0:
            best.setdefault(each.cause, each)
    return list(best.values())


def _explained_by_any(inquiry: Inquiry, hypotheses: list[Hypothesis], rows: Ints) -> Ints:
    explained = np.zeros(len(rows), dtype=bool)
    for each in hypotheses:
        explained[~explained] = inquiry.explained(each, rows[~explained])
    # A fitted value is only as exact as the probes were, so a few other rows may just miss it.
    missed = rows[~explained]
    if hypotheses[0].digits and 0 < len(missed) <= len(rows) / 10:
        errors = inquiry.errors(hypotheses[0], missed)
        explained[~explained] = errors * NEAR_MISS < inquiry.errors(AS_DESIGNED, missed)
    return rows[explained]
