"""The `completeness` check: nobody is missing from the record, and no arm was shut out of it."""

import numpy as np

from trial_ledger.text import first_few, plural
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.delays import SLIPS, delay_doubts
from trial_replay.auditing.findings import finding
from trial_replay.auditing.follow_up import follow_up, missing_or_changed
from trial_replay.auditing.imbalance import densest_stretch
from trial_replay.auditing.outcome_values import value_doubts
from trial_replay.auditing.result import Finding
from trial_replay.history.clock import DAY
from trial_replay.history.trial import Trial
from trial_replay.numerics.arrays import Bools, Ints, members

OVER_ENROLMENT, MOST_FORCED = 0.05, 0.2
NEARLY_EVERYONE, SHORTEST_CLOSURE = 0.9, 15
CLOSURES = ((0.85, 1e-4), (0.5, 1e-8))
"""The share of a stretch that is closed, and how unlike the rest of the trial that must be."""


def check_completeness(context: AuditContext) -> CheckResult:
    """Doubts about gaps in the order, over-enrolment, closed arms, and missing or late outcomes."""
    if not context.size:
        return CheckResult(False, "there are no assignments")
    trial = context.trial
    doubts = _order_gaps(context) + _out_of_time(context) + _over_enrolment(context)
    doubts += _closures(context)
    covered = ["order"] * bool(np.isfinite(trial.decisions.order).any()) + ["eligibility"]
    if len(trial.outcomes.owner):
        people = follow_up(context)
        doubts += missing_or_changed(context, people) + delay_doubts(context, people)
        doubts += value_doubts(context, people)
        covered.append("outcomes")
    listed = ", ".join(covered[:-1]) + " and " * (len(covered) > 1) + covered[-1]
    return CheckResult(
        True, f"the {listed} of {plural(context.size, 'participant')}", doubts=doubts
    )


def _order_gaps(context: AuditContext) -> list[Finding]:
    """Numbers may go up in any fixed step, from that step or from a round number like 1001."""
    rows = np.argsort(context.trial.decisions.order, kind="stable")
    order = context.trial.decisions.order[rows]
    order = order[np.abs(order) < 2**53]
    if not len(order) or (order != order.round()).any():
        return []
    numbers = order.astype(np.int64)
    step = int(np.gcd.reduce(np.diff(numbers))) or 1
    if step % 5 and context.size < 20:  # Too few to tell a step from gaps.
        step = 1
    start = numbers[0] if numbers[0] <= step or numbers[0] % 100 in (0, 1, step % 100) else step
    numbers = np.append(start - step, numbers)
    after = np.flatnonzero(np.diff(numbers) > step)
    if not len(after):
        return []
    firsts, lasts = numbers[after] + step, numbers[after + 1] - step
    runs = [f"{a}" if a >= b else f"{a}–{b}" for a, b in zip(firsts, lasts, strict=True)]
    missing = int(((lasts - firsts).clip(0) // step + 1).sum())
    summary = (
        f"The order column skips {plural(missing, 'number')} ({first_few(runs)}), so participants "
        "may be missing from the record. Those listed come just after a gap."
    )
    return [finding(context, "completeness", summary, np.sort(rows[after]))]


def _out_of_time(context: AuditContext) -> list[Finding]:
    """Assignments dated over a day before earlier ones, or after later ones: whichever are fewer."""
    at = context.trial.decisions.at
    early = at.end <= np.maximum.accumulate(at.start) - DAY
    late = at.start - DAY >= np.minimum.accumulate(at.end[::-1])[::-1]
    rows = np.flatnonzero(min(early, late, key=np.count_nonzero))
    summary = f"For {plural(len(rows), 'participant')}, assigned_at contradicts the order column."
    return [finding(context, "completeness", summary, rows)] if len(rows) > SLIPS else []


def past_planned_size(trial: Trial) -> int:
    """How many more were enrolled than the latest design plans, not counting voided assignments."""
    voided = len({void.participant for void in trial.voids})
    return max(trial.size - voided - (trial.design.planned_size or trial.size), 0)


def _over_enrolment(context: AuditContext) -> list[Finding]:
    extra, planned = past_planned_size(context.trial), context.trial.design.planned_size or 0
    if extra <= OVER_ENROLMENT * planned:
        return []
    summary = (
        f"Enrolment went {plural(extra, 'participant')} past planned_size = {planned:,}, which is "
        f"more than {OVER_ENROLMENT:.0%}, with no amendment."
    )
    return [finding(context, "completeness", summary, np.arange(context.size)[-extra:])]


def forced_by_eligibility(context: AuditContext) -> Bools:
    """The decisions at which several arms were in the trial, and only one was eligible."""
    cuts = context.cuts[: context.size]
    if context.trial.decisions.open.all():
        return np.zeros(context.size, dtype=bool)
    return np.asarray((cuts.eligible.sum(-1) == 1) & (cuts.active.sum(-1) > 1))


def _closures(context: AuditContext) -> list[Finding]:
    cuts, found = context.cuts[: context.size], []
    if context.trial.decisions.open.all():
        return []
    for arm, name in enumerate(context.trial.arms):
        among = np.flatnonzero(cuts.active[:, arm])
        if len(rows := among[_nearly_all(~cuts.eligible[among, arm])]):
            summary = (
                f"Arm {name} was closed to {len(rows):,} of {rows[-1] - rows[0] + 1:,} consecutive "
                "participants, with no amendment to close it."
            )
            found.append(finding(context, "completeness", summary, rows))
    forced = forced_by_eligibility(context)
    rows = np.flatnonzero(forced & (context.trial.decisions.open.sum(-1) == 1))
    if len(rows) <= MOST_FORCED * context.size:
        strata = members(context.trial.decisions.stratum)
        rows = np.sort(np.concatenate([each[_nearly_all(forced[each])] for _, each in strata]))
    if not found and len(rows) >= SHORTEST_CLOSURE:
        summary = (
            f"Only one arm was eligible for {len(rows):,} of {rows[-1] - rows[0] + 1:,} consecutive "
            "participants, so their arms were not left to chance."
        )
        found.append(finding(context, "completeness", summary, rows))
    return found


def _nearly_all(closed: Bools) -> Ints:
    """The closed places of a stretch in which most are, if chance cannot account for it."""
    found = slice(0, len(closed) * (closed.sum() >= NEARLY_EVERYONE * len(closed)))
    for share, level in CLOSURES:
        stretch, chance = densest_stretch(closed, share)
        found = stretch if chance < level and not found.stop else found
    places = found.start + np.flatnonzero(closed[found])
    return places if len(places) >= SHORTEST_CLOSURE else places[:0]
