"""The `stopping` check: arms were dropped, and the trial ended, when [stopping] says and only then."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK, Stopping
from trial_ledger.errors import shown
from trial_ledger.stop_reasons import OTHER_REASONS, RULE_REASONS
from trial_ledger.text import apart, plural
from trial_replay.arrays import Bools, Columns, Floats, any_arm, groups
from trial_replay.auditing.agreement import UNDATED
from trial_replay.auditing.analyses import Analyses, analyses_of
from trial_replay.auditing.findings import finding, subject
from trial_replay.auditing.fit import PI_ACCURACY, may_fall_in
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.auditing.unruled import TRANSLATE, unruled_doubts
from trial_replay.rules.band import Interval
from trial_replay.ties import Account, bounds_of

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


def check_stopping(scope: Scope) -> Checked:
    """Whether each drop and stop follows from [stopping], and none that was due was missed."""
    doubts = unruled_doubts(scope)
    if not any(policy.design.stopping for policy in scope.replay.policies):
        return Checked(False, "the design has no [stopping] rules", doubts=doubts)
    analyses = analyses_of(scope)
    if not len(analyses.row):
        return Checked(False, "no update has come after burn-in", doubts=doubts)
    checked = Checked(True, plural(len(analyses.row), "update"), doubts=doubts)
    dropping = any_arm(analyses.dropped)
    assumed = scope.rests_on_undated(analyses.row) & (dropping | ~analyses.recorded.present)
    if assumed.any():
        summary = f"The stopping rule at {plural(int(assumed.sum()), 'update')} {UNDATED}."
        checked.doubts.append(finding(scope, "stopping", summary, np.unique(analyses.row[assumed])))
    _judge(scope, analyses[~assumed], checked)
    if np.isnan(analyses.pi_entering[dropping]).any():
        checked.coverage += "; a drop with no external π recorded is taken as given"
    return checked


def _judge(scope: Scope, analyses: Analyses, checked: Checked) -> None:
    strict = _breaches(scope, analyses, generous=False)
    misnamed = _says(analyses, set(RULE_REASONS) - set(_RULES_OF_A_DESIGN))
    if (misnamed := misnamed & ~any_arm(strict.wrong_stop)[:, None] & analyses.views.active).any():
        words = "The rules ended the trial, but not the rule that the record names"
        checked.doubts.append(_finding(scope, analyses, misnamed, words))
    suspect = any_arm(np.hstack(list(vars(strict).values())))
    analyses, strict = analyses[suspect], strict[suspect]
    # A trial may end for safety, or at its planned size, and then breaks no rule.
    unexplained = strict.wrong_stop & ~_says(analyses, RULE_REASONS + OTHER_REASONS)
    if unexplained.any() and scope.size < (scope.trial.design.planned_size or np.inf):
        checked.doubts.append(
            _finding(scope, analyses, unexplained, _WORDS["wrong_stop"], TRANSLATE)
        )
    strict = replace(strict, wrong_stop=strict.wrong_stop & _says(analyses, RULE_REASONS))
    if not len(analyses.row):
        return
    generous = _breaches(scope, analyses, generous=True)
    for kind, words in _WORDS.items():
        arms = getattr(strict, kind)
        if (arms & getattr(generous, kind)).any():
            checked.failures.append(_finding(scope, analyses, arms, words))
        elif arms.any():
            hedged = f"{words}, unless times tied or [records] draws is missing"
            checked.doubts.append(_finding(scope, analyses, arms, hedged))


def _says(analyses: Analyses, reasons: Collection[str]) -> Bools:
    """The analyses that stopped the trial for one of these reasons: (analyses, 1)."""
    said = analyses.stopped
    said[said] = [reason in reasons for reason in analyses.reason[said]]
    return said[:, None]


def _breaches(scope: Scope, analyses: Analyses, *, generous: bool) -> Breaches:
    """`generous` allows for tied outcomes, and for draws that the design does not declare."""
    rules = [policy.design.stopping or Stopping() for policy in scope.replay.policies]
    version, entering, left = analyses.views.version, analyses.entering, analyses.views.active
    low = np.array([each.inferiority or 0 for each in rules])[version, None] - THRESHOLD_SLACK
    high = np.array([each.superiority or 1 for each in rules])[version, None] + THRESHOLD_SLACK
    due, stopped = analyses.due[:, None], analyses.stopped[:, None]
    before = _Chances(scope, analyses, entering, analyses.pi_entering, generous)
    after = _Chances(scope, analyses, left, analyses.pi_left, generous)
    recorded = analyses.recorded
    droppable = due & before.may_be(-1, low) & ~(recorded.low > low)
    last_standing = (left & ~after.may_be(-1, low)).sum(-1) <= 1
    ends = any_arm(left & after.may_be(high, 2)) | last_standing | _ends_exactly(scope, analyses)
    # An update that ends the trial may list the winner alone as active.
    won = stopped & due & any_arm(entering & before.may_be(high, 2))[:, None]
    leader = np.arange(left.shape[1]) == np.nan_to_num(analyses.pi_left).argmax(-1)[:, None]
    going_on = left & due & ~stopped & (analyses.views.assigned < scope.size)[:, None]
    return Breaches(
        wrong_drop=~won & ((analyses.dropped & ~droppable) | (left & ~entering)),
        missed_drop=going_on & ~(before.may_be(low, 2) & after.may_be(low, 2)),
        wrong_stop=stopped & ~(due & ends[:, None]) & ~won & leader,
        missed_stop=going_on & ((left.sum(-1) <= 1)[:, None] | ~after.may_be(-1, high)),
    )


def _ends_exactly(scope: Scope, analyses: Analyses) -> Bools:
    """Whether a recorded stop follows from exact π, after drops that it did not bother to list."""
    ends = np.zeros(len(analyses.row), dtype=bool)
    rows = np.flatnonzero(analyses.stopped & ~analyses.recorded.present)
    for version, part in groups(analyses.views.version[rows]):
        policy, cases = (
            scope.replay.policies[version],
            scope.replay.cases_from(analyses.views[rows[part]]),
        )
        if not np.isnan(cases.log_pi).any():
            evidence, active = cases.situation.evidence, cases.situation.active
            ends[rows[part]] = policy.stopping(evidence, active, cases.log_pi).stopped
    return ends


class _Chances:
    """What π over some arms may have been: as recorded, or else exact give or take its draws."""

    def __init__(
        self, scope: Scope, analyses: Analyses, arms: Bools, pi: Floats, generous: bool
    ) -> None:
        self.reach, self.tail, self.draws = Interval(pi, pi), scope.tail, analyses.draws
        if generous and len(pi):
            views = replace(analyses.views, active=arms, eligible=arms)
            account = Account(scope.replay.policies, scope.replay.history, views)
            self.reach = bounds_of(account).log_pi.map(np.exp)
            self.draws = analyses.doubtful_draws
        same_arms = ~any_arm(arms != analyses.views.active)[:, None]
        ends = Interval(analyses.recorded.low, analyses.recorded.high)
        self.recorded = ends.map(lambda end: np.where(same_arms, end, np.nan))
        near = Interval(self.recorded.low - PI_ACCURACY, self.recorded.high + PI_ACCURACY)
        self.is_wrong = any_arm(arms & ~self._may_fall_in(near))[:, None] | scope.is_external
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
    scope: Scope, analyses: Analyses, arms: Bools, words: str, advice: str = ""
) -> Finding:
    """Everyone assigned from the first breach on was affected."""
    places = np.flatnonzero(any_arm(arms))
    first, arm = places[0], arms[places[0]].argmax()
    exact, recorded = analyses.pi_entering[first, arm], analyses.recorded[first : first + 1]
    rules = scope.replay.policies[analyses.views.version[first]].design.stopping or Stopping()
    limits = {key: value for key, value in vars(rules).items() if value}
    written, reason = recorded.value[0, arm], analyses.reason[first]
    figures = apart(*np.nan_to_num([exact, written]), *limits.values(), digits=4)
    had = [f"exact π = {figures[0]}"] * (not np.isnan(exact))
    had += [f"recorded π = {figures[1]}"] * (not np.isnan(written) and figures[0] != figures[1])
    against = ", ".join(f"{key} {each}" for key, each in zip(limits, figures[2:], strict=True))
    summary = (
        f"{words}, at {plural(len(places), 'update')}. At {subject(scope.trial, analyses.row[first])}, "
        f"arm {scope.trial.arms[arm]} had {' and '.join(had) or 'no π'} ({against or 'no threshold'})."
    )
    summary += f" The reason given for stopping is {shown(reason)}.{advice}" if reason else ""
    decisions = np.arange(scope.size if reason else analyses.views.assigned[first], scope.size)
    return finding(scope, "stopping", summary, np.unique(analyses.row[places]), decisions=decisions)
