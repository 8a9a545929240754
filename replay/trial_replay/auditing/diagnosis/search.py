"""Splitting the rows that failed into groups, each with every cause that fits all of it."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.progress import report_progress
from trial_replay.auditing.agreement import UNDATED, Compared
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.diagnosis import data, settings, shifts, timing
from trial_replay.auditing.diagnosis.hypothesis import (
    Family,
    Hypothesis,
    Inquiry,
)
from trial_replay.auditing.diagnosis.support import FEW, Witnesses
from trial_replay.auditing.tolerance import Link
from trial_replay.history.record import UNDECLARED
from trial_replay.numerics.arrays import Bools, Ints, distinct_rows, spread

FAMILIES: tuple[Family, ...] = (
    timing.superseded,
    data.swapped_arms,
    settings.wrong_gamma,
    settings.wrong_epsilon,
)
"""Each yields hypotheses. Where several fit equally well, the earlier is named first."""
OUTCOME_FAMILIES: tuple[Family, ...] = (
    timing.look_ahead,
    timing.cutoff_day_left_out,
    data.pending_as_failure,
    data.pooled_strata,
    data.correction_ignored,
    data.double_counted,
    data.flipped_outcome,
    shifts.shifted,
    settings.wrong_prior,
)
"""These are tried next, on numbers that were computed from outcomes."""

PROBES, SAMPLE, MOST_GROUPS = 24, 200, 6
COST_OF_A_GAP = 4
"""In a run of failures that one cause explains, this many fits make up for one that it does not."""
AS_GOOD = 3
"""A further cause is listed if its support is within this many digits of the first's."""


@dataclass(frozen=True, eq=False)
class Group:
    rows: Ints
    hypotheses: list[Hypothesis]
    """The best for each cause that fits, best first."""


Diagnoses = dict[Link, list[Group]]


def diagnose(compared: Compared, *, with_causes: bool) -> Diagnoses:
    """Each link's failed rows, grouped by cause. A last group holds any that nothing explains."""
    found: Diagnoses = {}
    suspected: list[Hypothesis] = []
    for link, agreement in compared.links.items():
        found[link], left = [], agreement.failed
        if len(left) and with_causes:
            dated = np.setdiff1d(agreement.compared, agreement.in_doubt.get(UNDATED, []))
            inquiry = Inquiry(compared.context, link, left, suspected=tuple(suspected))
            found[link], left = _causes(inquiry, np.setdiff1d(dated, left))
        suspected += [replace(group.hypotheses[0], digits=0) for group in found[link]]
        found[link] += [Group(np.sort(left), [])] * bool(len(left))
    return found


def _causes(inquiry: Inquiry, passed: Ints) -> tuple[list[Group], Ints]:
    """The groups that a cause explains among all of an inquiry's rows, and the rows left over."""
    context, found = inquiry.context, list[Group]()
    left, passed = (
        _in_order(context, inquiry.probes),
        _unrepeated(context, _in_order(context, passed)),
    )
    for _ in range(MOST_GROUPS):
        if not len(left) or not (group := _next_group(inquiry, left, passed)):
            break
        left = left[~np.isin(left, group.rows)]
        found = _merged(replace(inquiry, probes=group.rows), found, group)
    return found, left


def _in_order(context: AuditContext, rows: Ints) -> Ints:
    """Decisions and updates together, in order of time."""
    return rows[np.argsort(context.cuts.assigned[rows], kind="stable")]


def _unrepeated(context: AuditContext, rows: Ints) -> Ints:
    """A number that is copied to each participant until the next update is one piece of evidence."""
    cuts, record = context.cuts[rows], context.record[rows]
    cells = np.nan_to_num(np.hstack([record.pi.value, record.q.value]))
    update = np.where(cells.any(-1), 0, cuts.update)
    return rows[np.sort(distinct_rows(cuts.assigned, cuts.stratum, update, *cells.T)[0])]


def _merged(inquiry: Inquiry, found: list[Group], new: Group) -> list[Group]:
    """The groups with a new one, which takes in any whose rows its own causes explain.

    A fault may come back, and a value fitted later may be the more exact.
    """
    for place, known in enumerate(found):
        texts = [each.text for each in known.hypotheses]
        shared = [each for each in new.hypotheses if each.text in texts] or [
            each
            for each in new.hypotheses
            if each.cause == known.hypotheses[0].cause and inquiry.explained(each, known.rows).all()
        ]
        if shared:
            both = Group(np.union1d(known.rows, new.rows), shared)
            return [*found[:place], both, *found[place + 1 :]]
    return [*found, new]


def _next_group(whole: Inquiry, left: Ints, passed: Ints) -> Group | None:
    """Fit to all that is left; failing that, to its start or its end, where one fault may be alone."""
    context = whole.context
    distinct = _unrepeated(context, left)
    quarter, sample = len(distinct) // 4, spread(distinct, SAMPLE)
    undeclared = bool((context.record.draws[left] == UNDECLARED).any())
    for part in (distinct, distinct[:quarter], distinct[-quarter:])[: 3 if quarter else 1]:
        inquiry = replace(whole, probes=_probes(context, part))
        hypotheses = _hypotheses(inquiry)
        for lenient in (False, True)[: 1 + undeclared]:
            inquiry = replace(inquiry, lenient=lenient)
            if group := _choose(inquiry, hypotheses, sample, passed):
                rows = _between_others(context, left, group.rows, sample)
                return replace(group, rows=rows[inquiry.explained(group.hypotheses[0], rows)])
    return None


def _probes(context: AuditContext, rows: Ints) -> Ints:
    """From each stretch of the rows, the one whose history is least in doubt."""
    ties = context.replay.history.tied(context.cuts[rows])
    stretches = np.array_split(np.arange(len(rows)), min(PROBES, len(rows)))
    return rows[[stretch[ties[stretch].argmin()] for stretch in stretches]]


def _hypotheses(inquiry: Inquiry) -> list[Hypothesis]:
    families = FAMILIES + OUTCOME_FAMILIES * inquiry.rests_on_outcomes
    hypotheses = list(inquiry.suspected)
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
        fitting = [each for each, fits in tried if fits[widest].all()]
        witnesses = Witnesses(inquiry, sample[widest], passed, fitting[0])
        if ranked := _best_of_each_cause(witnesses, fitting, alone=widest.mean() >= 1 - FEW):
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


def _between_others(context: AuditContext, rows: Ints, run: Ints, sample: Ints) -> Ints:
    """The rows from the sample's last one before a run to its first one after."""
    times = context.cuts.assigned
    before = sample[: np.argmax(sample == run[0])]
    after = sample[np.argmax(sample == run[-1]) + 1 :]
    earliest, latest = times[before].max(initial=0), times[after].min(initial=context.size)
    return np.sort(rows[(times[rows] >= earliest) & (times[rows] <= latest)])


def _best_of_each_cause(
    witnesses: Witnesses, hypotheses: list[Hypothesis], *, alone: bool
) -> list[Hypothesis]:
    supports = [(round(witnesses.support(each, alone=alone), 1), each) for each in hypotheses]
    supports.sort(key=lambda pair: -pair[0])
    best: dict[str, Hypothesis] = {}
    for support, each in supports:
        if support > max(0, supports[0][0] - AS_GOOD):
            best.setdefault(each.cause, each)
    return list(best.values())
