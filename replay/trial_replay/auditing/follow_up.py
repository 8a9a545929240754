"""Whether outcomes went missing, came late or were changed, on one arm more than chance allows.

Like is compared with like, so that a treatment that works raises no doubt: only participants past
the trial's usual delay, within a stratum and a third of the trial, and delays for equal outcomes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from trial_ledger.text import apart, plural
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.findings import finding
from trial_replay.auditing.imbalance import densest_stretch, excesses
from trial_replay.auditing.result import Finding
from trial_replay.history.clock import DAY, spans_of
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools, Floats, Ints, groups

MISSING_LEVEL, LATE_LEVEL, CHANGED_LEVEL, OVERALL_LEVEL = 0.004, 0.003, 0.001, 0.0005
"""The share of honest trials that each test may put in doubt."""
USUAL_DELAY = 0.95
ORDINARY_DROPOUT = 0.3
SHORTEST_OUTAGE = 10
DELAY_CUTS = (0.2, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class FollowUp:
    """The participants whose outcome should be in by now."""

    row: Ints
    arm: Ints
    cell: Ints
    """Their stratum and their third of the trial."""
    value: Floats
    """As known now: NaN if never entered, retracted or voided."""
    first_value: Floats
    days: Floats
    """Until the first value was known. NaN where there is no time."""


def follow_up_doubts(context: AuditContext) -> list[Finding]:
    """The doubts, for a trial that has some outcomes."""
    people = _follow_up(context)
    if not len(people.row):
        return []
    missing = _missing_by_arm(context, people)
    uses_outcomes = any(each.adapts or each.design.stopping for each in context.replay.policies)
    if uses_outcomes and not missing:
        missing = _missing_overall(context, people)
    return missing + _late_by_arm(context, people) + _changed_by_arm(context, people)


def _follow_up(context: AuditContext) -> FollowUp:
    trial, size = context.trial, context.size
    outcomes, at, known = trial.outcomes, trial.decisions.at, trial.outcomes.known
    if trial.live:
        at, known = spans_of(trial.decisions.time, None), spans_of(outcomes.time, None)
    value, first_value, days = np.full((3, size), np.nan)
    value[outcomes.owner] = outcomes.value  # Of a participant's rows, the last stays.
    given = np.flatnonzero(~np.isnan(outcomes.value))
    first = given[np.diff(outcomes.owner[given], prepend=NONE) != 0]
    first_value[outcomes.owner[first]] = outcomes.value[first]
    first = first[known.stated[first] & at.stated[outcomes.owner[first]]]
    owner = outcomes.owner[first]
    days[owner] = (known.start[first] - at.start[owner]) / DAY
    if len(owner):
        # Deaths may be known in days and survivals in months, so the slower half sets the delay.
        higher = first_value[owner] > first_value[owner].mean()
        halves = (days[owner[higher]], days[owner[~higher]])
        usual = max(np.quantile(half, USUAL_DELAY) for half in halves if len(half))
        now = max(known.start.max(), at.start.max())
        rows = np.flatnonzero(at.stated & (at.start <= now - usual * DAY))
    else:
        immediate = trial.design.records.outcomes
        rows = np.arange(size - 1 if immediate else outcomes.owner.max() + 1)
    cell = (trial.decisions.stratum[rows] + 1) * 3 + np.arange(len(rows)) * 3 // max(len(rows), 1)
    return FollowUp(
        rows, trial.decisions.arm[rows], cell, value[rows], first_value[rows], days[rows]
    )


def _missing_by_arm(context: AuditContext, people: FollowUp) -> list[Finding]:
    missing, arms = np.isnan(people.value), len(context.trial.arms)
    whole, latest = np.ones(len(missing), dtype=bool), people.cell % 3 == 2
    for among, share, when in (
        (whole, 0.75, ""),
        (latest, 0.25, ", in the last third of the trial"),
    ):
        for each in excesses(missing[among], people.arm[among], people.cell[among], arms):
            values = people.value[(people.arm == each.arm) & ~missing]
            # An arm with only successes, or only failures, needs less evidence of gaps.
            one_sided = len(values) >= 20 and values.min() == values.max()
            if each.p < (0.05 if one_sided else share * MISSING_LEVEL / arms):
                what = f"outcomes missing or withdrawn, of those past the usual delay{when}"
                return [_by_arm(context, people, among, missing, each.arm, what)]
    return []


def _changed_by_arm(context: AuditContext, people: FollowUp) -> list[Finding]:
    arms, among = len(context.trial.arms), ~np.isnan(people.value)
    changed = among & (people.value != people.first_value)
    found = excesses(changed[among], people.arm[among], people.cell[among], arms)
    return [
        _by_arm(context, people, among, changed, each.arm, "outcomes corrected")
        for each in found
        if each.p < CHANGED_LEVEL / arms
    ]


def _by_arm(
    context: AuditContext, people: FollowUp, among: Bools, flagged: Bools, arm: int, what: str
) -> Finding:
    own, others = among & (people.arm == arm), among & (people.arm != arm)
    summary = (
        f"Arm {context.trial.arms[arm]} has {flagged[own].sum():,} of {own.sum():,} {what}, against "
        f"{flagged[others].sum():,} of {others.sum():,} on the other arms. Chance does not explain that."
    )
    return finding(context, "completeness", summary, people.row[own & flagged])


def _missing_overall(context: AuditContext, people: FollowUp) -> list[Finding]:
    """More missing than ordinary dropout, on an arm or on all; or a stretch with hardly any outcome."""
    missing = np.isnan(people.value)
    stretch, chance = densest_stretch(missing, 0.8)
    rows = people.row[stretch][missing[stretch]]
    if chance < OVERALL_LEVEL and len(rows) >= SHORTEST_OUTAGE:
        summary = (
            f"Outcomes ceased or paused: {len(rows):,} of {len(missing[stretch]):,} participants in "
            "a row have none, though they are past the trial's usual delay."
        )
        return [finding(context, "completeness", summary, rows)]
    parts: list[tuple[str, Ints | slice]] = [("", slice(None))]
    if missing.any():
        parts += [(f" on arm {context.trial.arms[arm]}", part) for arm, part in groups(people.arm)]
    for where, part in parts:
        rows, size = people.row[part][missing[part]], len(missing[part])
        rare = bdtrc(len(rows) - 1, size, ORDINARY_DROPOUT) < 2 * OVERALL_LEVEL
        if rare and len(rows) >= 2 * SHORTEST_OUTAGE:
            summary = (
                f"Of {plural(size, 'participant')} past the trial's usual delay{where}, "
                f"{len(rows):,} have no outcome, which is more than ordinary dropout."
            )
            return [finding(context, "completeness", summary, rows)]
    return []


def _late_by_arm(context: AuditContext, people: FollowUp) -> list[Finding]:
    timed, arms = np.flatnonzero(~np.isnan(people.days)), len(context.trial.arms)
    if len(timed) < 10:
        return []
    value = people.first_value[timed]
    levels = int(np.clip(len(timed) // 30, 2, 50))
    bounds = np.unique(np.quantile(value, np.linspace(0, 1, levels + 1)[1:-1]))
    level = np.searchsorted(bounds, value) + np.searchsorted(bounds, value, "right")
    higher = value > value.mean()
    for half, noun in ((higher, "higher"), (~higher, "lower")):
        rows = timed[half]
        days, arm, cell = people.days[rows], people.arm[rows], people.cell[rows]
        cell = cell * (2 * len(bounds) + 1) + level[half]
        for cut in np.unique(np.quantile(days, DELAY_CUTS)) if len(rows) else ():
            for each in excesses(days > cut, arm, cell, arms):
                own = arm == each.arm
                rare = each.p < LATE_LEVEL / (2 * len(DELAY_CUTS) * arms)
                if rare and _extra_days(days, own, cell) > 0.2 * np.median(days):
                    binary = context.replay.history.binary
                    which = f"outcomes of {value[half][0]:g}" if binary else f"{noun} outcomes"
                    slow, usual = apart(days[own].mean(), days[~own].mean(), digits=3)
                    summary = (
                        f"On arm {context.trial.arms[each.arm]}, {which} took {slow} days on average "
                        f"to be known, against {usual} on the other arms. Chance does not explain that."
                    )
                    late = people.row[rows[own & (days > cut)]]
                    return [finding(context, "completeness", summary, late)]
    return []


def _extra_days(days: Floats, own: Bools, cell: Ints) -> float:
    """How much longer some participants waited than the others in their cells."""
    size = np.bincount(cell).clip(1)
    apart_from_cell = own - (np.bincount(cell, own) / size)[cell]
    return float(apart_from_cell @ days / (apart_from_cell @ apart_from_cell))
