"""The `stopping` check: arms were dropped, and the trial ended, when [stopping] says and only then."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK, Stopping
from trial_ledger.errors import shown
from trial_ledger.stop_reasons import OTHER_REASONS, RULE_REASONS
from trial_ledger.text import apart, plural
from trial_replay.auditing.agreement import UNDATED
from trial_replay.auditing.analyses import Analyses, analyses_of
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import finding, subject
from trial_replay.auditing.result import Finding
from trial_replay.auditing.tolerance import PI_ACCURACY, may_fall_in
from trial_replay.auditing.unruled import TRANSLATE, unruled_doubts
from trial_replay.numerics.arrays import Bools, Columns, Floats, any_arm, groups
from trial_replay.replaying.ties import Account, bounds_of
from trial_replay.rules.band import Interval

_RULES_OF_A_DESIGN = ("superiority", "inferiority")


@dataclass(frozen=True)
class Breaches(Columns):
    """For each analysis, the arms that each kind of breach concerns."""

    wrong_drop: Bools
    missed_drop: Bools
    wrong_stop: Bools
    missed_stop: Bools


_WORDS = {
    "wrong_drop": "An arm was dropped although its π was not under the inferiority threshold, or came back",
    "missed_drop": "An arm stayed in although its π was under the inferiority threshold",
    "wrong_stop": "The trial was stopped although the rules had not ended it",
    "missed_stop": "The trial went on although the rules had ended it",
}


def check_stopping(context: AuditContext) -> CheckResult:
    """Whether each drop and stop follows from [stopping], and none that was due was missed."""
    doubts = unruled_doubts(context)
    if not any(policy.design.stopping for policy in context.replay.policies):
        return CheckResult(False, "the design has no [stopping] rules", doubts=doubts)
    analyses = analyses_of(context)
    if not len(analyses.row):
        return CheckResult(False, "no update has come after burn-in", doubts=doubts)
    checked = CheckResult(True, plural(len(analyses.row), "update"), doubts=doubts)
    dropping = any_arm(analyses.dropped)
    assumed = context.rests_on_undated(analyses.row) & (dropping | ~analyses.recorded.present)
    if assumed.any():
        summary = f"The stopping rule at {plural(int(assumed.sum()), 'update')} {UNDATED}."
        checked.doubts.append(
            finding(context, "stopping", summary, np.unique(analyses.row[assumed]))
        )
    _judge(context, analyses[~assumed], checked)
    if np.isnan(analyses.pi_entering[dropping]).any():
        checked.coverage += "; a drop with no external π recorded is taken as given"
    return checked


def _judge(context: AuditContext, analyses: Analyses, checked: CheckResult) -> None:
    strict = _breaches(context, analyses, generous=False)
    misnamed = _says(analyses, set(RULE_REASONS) - set(_RULES_OF_A_DESIGN))
    if (misnamed := misnamed & ~any_arm(strict.wrong_stop)[:, None] & analyses.cuts.active).any():
        words = "The rules ended the trial, but not the rule that the record names"
        checked.doubts.append(_finding(context, analyses, misnamed, words))
    suspect = any_arm(np.hstack(list(vars(strict).values())))
    analyses, strict = analyses[suspect], strict[suspect]
    # A trial may end for safety, or at its planned size, and then breaks no rule.
    unexplained = strict.wrong_stop & ~_says(analyses, RULE_REASONS + OTHER_REASONS)
    if unexplained.any() and context.size < (context.trial.design.planned_size or np.inf):
        checked.doubts.append(
            _finding(context, analyses, unexplained, _WORDS["wrong_stop"], TRANSLATE)
        )
    strict = replace(strict, wrong_stop=strict.wrong_stop & _says(analyses, RULE_REASONS))
    if not len(analyses.row):
        return
    generous = _breaches(context, analyses, generous=True)
    for kind, words in _WORDS.items():
        arms = getattr(strict, kind)
        if (arms & getattr(generous, kind)).any():
            checked.failures.append(_finding(context, analyses, arms, words))
        elif arms.any():
            hedged = f"{words}, unless times tied or [records] draws is missing"
            checked.doubts.append(_finding(context, analyses, arms, hedged))


def _says(analyses: Analyses, reasons: Collection[str]) -> Bools:
    """The analyses that stopped the trial for one of these reasons: (analyses, 1)."""
    said = analyses.stopped
    said[said] = [reason in reasons for reason in analyses.reason[said]]
    return said[:, None]


def _breaches(context: AuditContext, analyses: Analyses, *, generous: bool) -> Breaches:
    """`generous` allows for tied outcomes, and for draws that the design does not declare."""
    rules = [policy.design.stopping or Stopping() for policy in context.replay.policies]
    version, entering, left = analyses.cuts.version, analyses.entering, analyses.cuts.active
    low = np.array([each.inferiority or 0 for each in rules])[version, None] - THRESHOLD_SLACK
    high = np.array([each.superiority or 1 for each in rules])[version, None] + THRESHOLD_SLACK
    due, stopped = analyses.due[:, None], analyses.stopped[:, None]
    before = _Chances(context, analyses, entering, analyses.pi_entering, generous)
    after = _Chances(context, analyses, left, analyses.pi_left, generous)
    recorded = analyses.recorded
    droppable = due & before.may_be(-1, low) & ~(recorded.low > low)
    last_standing = (left & ~after.may_be(-1, low)).sum(-1) <= 1
    ends = any_arm(left & after.may_be(high, 2)) | last_standing | _ends_exactly(context, analyses)
    # An update that ends the trial may list the winner alone as active.
    won = stopped & due & any_arm(entering & before.may_be(high, 2))[:, None]
    leader = np.arange(left.shape[1]) == np.nan_to_num(analyses.pi_left).argmax(-1)[:, None]
    going_on = left & due & ~stopped & (analyses.cuts.assigned < context.size)[:, None]
    return Breaches(
        wrong_drop=~won & ((analyses.dropped & ~droppable) | (left & ~entering)),
        missed_drop=going_on & ~(before.may_be(low, 2) & after.may_be(low, 2)),
        wrong_stop=stopped & ~(due & ends[:, None]) & ~won & leader,
        missed_stop=going_on & ((left.sum(-1) <= 1)[:, None] | ~after.may_be(-1, high)),
    )


def _ends_exactly(context: AuditContext, analyses: Analyses) -> Bools:
    """Whether a recorded stop follows from exact π, after drops that it did not bother to list."""
    ends = np.zeros(len(analyses.row), dtype=bool)
    rows = np.flatnonzero(analyses.stopped & ~analyses.recorded.present)
    for version, part in groups(analyses.cuts.version[rows]):
        policy, cases = (
            context.replay.policies[version],
            context.replay.recompute_from(analyses.cuts[rows[part]]),
        )
        if not np.isnan(cases.log_pi).any():
            stats, active = cases.inputs.stats, cases.inputs.active
            ends[rows[part]] = policy.stopping(stats, active, cases.log_pi).stopped
    return ends


class _Chances:
    """What π over some arms may have been: as recorded, or else exact give or take its draws."""

    def __init__(
        self, context: AuditContext, analyses: Analyses, arms: Bools, pi: Floats, generous: bool
    ) -> None:
        self.reach, self.tail, self.draws = Interval(pi, pi), context.tail, analyses.draws
        if generous and len(pi):
            cuts = replace(analyses.cuts, active=arms, eligible=arms)
            account = Account(context.replay.policies, context.replay.history, cuts)
            self.reach = bounds_of(account).log_pi.map(np.exp)
            self.draws = analyses.doubtful_draws
        same_arms = ~any_arm(arms != analyses.cuts.active)[:, None]
        ends = Interval(analyses.recorded.low, analyses.recorded.high)
        self.recorded = ends.map(lambda end: np.where(same_arms, end, np.nan))
        near = Interval(self.recorded.low - PI_ACCURACY, self.recorded.high + PI_ACCURACY)
        self.is_wrong = any_arm(arms & ~self._may_fall_in(near))[:, None] | context.is_external
        """Where recorded π is the `pi` check's finding, and the decision need only follow from it."""

    def _may_fall_in(self, target: Interval) -> Bools:
        nearest = ((target.low + target.high) / 2).clip(self.reach.low, self.reach.high)
        return may_fall_in(target, nearest, self.draws, self.tail)

    def may_be(self, low: Floats | float, high: Floats | float) -> Bools:
        """Whether each π may have been in a range. Rounding that hides exact π excuses nothing."""
        target = Interval(*(np.broadcast_to(end, self.reach.low.shape) for end in (low, high)))
        unrecorded = np.isnan(self.recorded.low)
        as_recorded = (self.recorded.high >= low) & (self.recorded.low <= high)
        return np.asarray(
            (unrecorded | as_recorded) & (self._may_fall_in(target) | (self.is_wrong & ~unrecorded))
        )


def _finding(
    context: AuditContext, analyses: Analyses, arms: Bools, words: str, advice: str = ""
) -> Finding:
    """Everyone assigned from the first breach on was affected."""
    places = np.flatnonzero(any_arm(arms))
    first, arm = places[0], arms[places[0]].argmax()
    exact, recorded = analyses.pi_entering[first, arm], analyses.recorded[first : first + 1]
    rules = context.replay.policies[analyses.cuts.version[first]].design.stopping or Stopping()
    limits = {key: value for key, value in vars(rules).items() if value}
    written, reason = recorded.value[0, arm], analyses.reason[first]
    figures = apart(*np.nan_to_num([exact, written]), *limits.values(), digits=4)
    had = [f"exact π = {figures[0]}"] * (not np.isnan(exact))
    had += [f"recorded π = {figures[1]}"] * (not np.isnan(written) and figures[0] != figures[1])
    against = ", ".join(f"{key} {each}" for key, each in zip(limits, figures[2:], strict=True))
    summary = (
        f"{words}, at {plural(len(places), 'update')}. At {subject(context.trial, analyses.row[first])}, "
        f"arm {context.trial.arms[arm]} had {' and '.join(had) or 'no π'} ({against or 'no threshold'})."
    )
    summary += f" The reason given for stopping is {shown(reason)}.{advice}" if reason else ""
    decisions = np.arange(context.size if reason else analyses.cuts.assigned[first], context.size)
    return finding(
        context, "stopping", summary, np.unique(analyses.row[places]), decisions=decisions
    )
