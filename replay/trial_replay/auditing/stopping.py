"""The `stopping` check: arms were dropped, and the trial stopped, when [stopping] says and only then."""

import re
from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK, Stopping
from trial_ledger.text import plural
from trial_replay.arrays import Bools, Columns, Floats, Ints, any_arm, groups
from trial_replay.auditing.findings import finding, subject
from trial_replay.auditing.fit import ASSUMED_DRAWS, may_fall_in
from trial_replay.auditing.links import UNDATED
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.history.record import UNDECLARED, Written
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import Viewpoints
from trial_replay.rules.band import Interval
from trial_replay.ties import Account, bounds_of

CLAIMS_THE_RULE = re.compile("superior|inferior|efficac|success|best|win|one arm", re.IGNORECASE)


@dataclass(frozen=True)
class Analyses(Columns):
    """Points at which arms were or might have been dropped. `views.active` is what was left."""

    row: Ints
    views: Viewpoints
    entering: Bools
    """The arms that were active until then."""
    due: Bools
    """Whether the design has the rules judged there."""
    stopped: Bools
    recorded: Written
    draws: Ints
    pi_entering: Floats
    pi_left: Floats


@dataclass(frozen=True)
class Breaches(Columns):
    wrong_drop: Bools
    missed_drop: Bools
    wrong_stop: Bools
    missed_stop: Bools


_WORDS = {
    "wrong_drop": "An arm was dropped although its π was not under the inferiority threshold",
    "missed_drop": "An arm stayed in although its π was under the inferiority threshold",
    "wrong_stop": "The trial was stopped although no arm's π was over the superiority threshold",
    "missed_stop": "The trial went on although the rules had ended it",
}


def check_stopping(scope: Scope) -> Checked:
    if not any(policy.design.stopping for policy in scope.replay.policies):
        return Checked(False, "the design has no [stopping] rules")
    analyses = _analyses(scope)
    if not len(analyses.row):
        return Checked(False, "no update has come after burn-in")
    checked = Checked(True, plural(len(analyses.row), "update"))
    strict = _breaches(scope, analyses, generous=False)
    suspect = np.flatnonzero(any_arm(np.hstack(list(vars(strict).values()))))
    strict, generous = strict[suspect], _breaches(scope, analyses[suspect], generous=True)
    dropping = any_arm(analyses.entering & ~analyses.views.active)
    assumed = scope.rests_on_undated(analyses.row) & (dropping | ~analyses.recorded.present)
    for kind, words in _WORDS.items():
        maybe = getattr(strict, kind) & ~assumed[suspect, None]
        surely = maybe & getattr(generous, kind)
        if surely.any():
            checked.failures.append(_finding(scope, analyses[suspect], maybe, words))
        elif maybe.any():
            words += ", unless times tied or [records] draws is missing"
            checked.doubts.append(_finding(scope, analyses[suspect], maybe, words))
    if assumed.any():
        summary = f"The stopping rule at {plural(int(assumed.sum()), 'update')} {UNDATED}."
        checked.doubts.append(finding(scope, "stopping", summary, np.unique(analyses.row[assumed])))
    if not _reached_planned_size(scope):
        for reason in _outside_stops(scope):
            summary = f"The trial was stopped for a reason that [stopping] does not cover: {reason}"
            checked.doubts.append(Finding(check="stopping", summary=summary))
    if np.isnan(analyses.pi_entering[dropping]).any():
        checked.coverage += "; not the drops, which rest on an external π that was not recorded"
    return checked


def _reached_planned_size(scope: Scope) -> bool:
    return scope.size >= (scope.trial.design.planned_size or np.inf)


def _outside_stops(scope: Scope) -> list[str]:
    """The reasons of stops that make no claim on [stopping], such as safety or funding."""
    reasons = [*scope.trial.updates.stopped, *(stop.reason for stop in scope.trial.stops)]
    return [
        reason for reason in dict.fromkeys(reasons) if reason and not CLAIMS_THE_RULE.search(reason)
    ]


def _analyses(scope: Scope) -> Analyses:
    replay, views, size = scope.replay, scope.views, scope.size
    listed, place = replay.timeline.listed, np.arange(len(views.version))
    previous = np.where((place == 0) | (place == size), NONE, place - 1)
    if scope.trial.live:
        order = _in_ledger_order(scope)
        previous[order] = np.append(NONE, order[:-1])
    entering = listed[views.version] & (views.active[previous] | ~listed[views.version[previous]])
    entering[previous == NONE] = listed[views.version[previous == NONE]]
    has_rules = np.array([policy.design.stopping is not None for policy in replay.policies])[
        views.version
    ]
    due = (place >= size) & views.adaptive & has_rules
    due[replay.scheduled_analyses()] = True
    changed = (
        any_arm(entering != views.active) & has_rules & ((place >= size) | (views.update == NONE))
    )
    reasons = np.append(np.full(size, None), scope.trial.updates.stopped)
    stopped = reasons.astype(bool) & has_rules
    rows = np.flatnonzero(due | changed | stopped)
    recorded = scope.record.pi[rows]
    usable = ~any_arm(replay.span[rows] != views.active[rows]) & ~scope.malformed_pi[rows]
    analyses = Analyses(
        row=rows,
        views=views[rows],
        entering=entering[rows],
        due=due[rows],
        stopped=np.array(
            [bool(reason and CLAIMS_THE_RULE.search(reason)) for reason in reasons[rows]],
            dtype=bool,
        ),
        recorded=replace(recorded, value=np.where(usable[:, None], recorded.value, np.nan)),
        draws=scope.record.draws[rows],
        pi_entering=np.exp(replay.log_pi_among(rows, entering[rows])),
        pi_left=np.exp(replay.log_pi_among(rows, views.active[rows])),
    )
    return Analyses.joined([analyses, *_lone_stops(scope)])


def _in_ledger_order(scope: Scope, before: float = np.inf) -> Ints:
    """Decisions and updates together: in a live trial, either may have dropped an arm."""
    seq = np.append(scope.trial.decisions.origin.seq, scope.trial.updates.origin.seq)
    return np.argsort(seq, kind="stable")[: np.count_nonzero(seq < before)]


def _lone_stops(scope: Scope) -> list[Analyses]:
    """A stop event is judged as an update at its own time."""
    trial, timeline, found = scope.trial, scope.replay.timeline, []
    for index, stop in enumerate(trial.stops if scope.size else ()):
        at = trial.stop_at[index : index + 1]
        assigned, version = timeline.assigned_before(at.end), timeline.version_at(at)
        if CLAIMS_THE_RULE.search(stop.reason) and timeline.designs[version[0]].stopping:
            row = np.maximum(assigned - 1, 0)
            earlier = _in_ledger_order(scope, stop.seq) if trial.live else row
            last = scope.views[np.append(row, earlier)[-1:]]
            active = timeline.listed[version] & (last.active | ~timeline.listed[last.version])
            before = (assigned - timeline.lag[version]).clip(0)
            views = replace(
                last,
                version=version,
                stratum=np.array([NONE]),
                before=before,
                known_by=at.start,
                maybe_before=assigned,
                maybe_by=at.end,
                active=active,
                eligible=active,
            )
            pi, blank = np.exp(scope.replay.cases_from(views).log_pi), scope.record.pi[row]
            blank = replace(blank, value=np.full(pi.shape, np.nan))
            due = assigned >= timeline.burn_in[version]
            found.append(
                Analyses(row, views, active, due, row >= 0, blank, scope.record.draws[row], pi, pi)
            )
    return found


def _breaches(scope: Scope, analyses: Analyses, *, generous: bool) -> Breaches:
    """`generous` allows for tied outcomes, and for draws that the design does not declare."""
    rules = [policy.design.stopping or Stopping() for policy in scope.replay.policies]
    version, entering, left = analyses.views.version, analyses.entering, analyses.views.active
    low = np.array([each.inferiority or 0 for each in rules])[version, None] - THRESHOLD_SLACK
    high = np.array([each.superiority or 1 for each in rules])[version, None] + THRESHOLD_SLACK
    dropped, due = entering & ~left, analyses.due[:, None]
    before = _Chances(scope, analyses, entering, analyses.pi_entering, generous)
    after = _Chances(scope, analyses, left, analyses.pi_left, generous)
    goes_on = ~analyses.stopped[:, None] & due & (analyses.views.assigned < scope.size)[:, None]
    wrong_drop = (dropped & ~(due & before.may_be(-1, low))) | (left & ~entering)
    alone = left.sum(-1, keepdims=True) <= 1
    last_standing = (left & ~after.may_be(-1, low)).sum(-1, keepdims=True) <= 1
    ends = (
        any_arm(left & after.may_be(high, 2))[:, None]
        | last_standing
        | _ends_exactly(scope, analyses)
    )
    # An update that ends the trial may list the winner alone as active.
    won = analyses.stopped[:, None] & due & any_arm(entering & before.may_be(high, 2))[:, None]
    leader = np.arange(left.shape[1]) == np.nan_to_num(after.pi).argmax(-1)[:, None]
    return Breaches(
        wrong_drop=wrong_drop & ~won,
        missed_drop=goes_on & left & ~(before.may_be(low, 2) & after.may_be(low, 2)),
        wrong_stop=analyses.stopped[:, None] & ~(due & ends) & ~won & leader,
        missed_stop=goes_on & left & (alone | ~after.may_be(-1, high)),
    )


def _ends_exactly(scope: Scope, analyses: Analyses) -> Bools:
    """Whether a recorded stop follows from exact π, after drops that it did not bother to list."""
    ends = np.zeros((len(analyses.row), 1), dtype=bool)
    rows = np.flatnonzero(analyses.stopped & ~analyses.recorded.present)
    for version, part in groups(analyses.views.version[rows]):
        cases = scope.replay.cases_from(analyses.views[rows[part]])
        if not np.isnan(cases.log_pi).any():
            standing = scope.replay.policies[version].stopping(
                cases.situation.evidence, cases.situation.active, cases.log_pi
            )
            ends[rows[part], 0] = standing.stopped
    return ends


class _Chances:
    """What π over some arms may have been: as recorded, or else exact give or take its draws."""

    def __init__(
        self, scope: Scope, analyses: Analyses, arms: Bools, pi: Floats, generous: bool
    ) -> None:
        self.pi, self.tail, self.draws = pi, scope.tail, analyses.draws
        self.reach = Interval(pi, pi)
        if generous and len(pi):
            views = replace(analyses.views, active=arms, eligible=arms)
            self.reach = bounds_of(
                Account(scope.replay.policies, scope.replay.history, views)
            ).log_pi.map(np.exp)
            self.draws = np.where(self.draws == UNDECLARED, ASSUMED_DRAWS, self.draws)
        same_arms = ~any_arm(arms != analyses.views.active)[:, None]
        self.recorded = np.where(same_arms, analyses.recorded.value, np.nan)
        self.rounding = analyses.recorded.rounding

    def may_be(self, low: Floats | float, high: Floats | float) -> Bools:
        low, high = np.broadcast_to(low, self.pi.shape), np.broadcast_to(high, self.pi.shape)
        nearest = ((low + high) / 2).clip(self.reach.low, self.reach.high)
        exact = may_fall_in(Interval(low, high), nearest, self.draws, self.tail)
        as_recorded = (self.recorded + self.rounding >= low) & (
            self.recorded - self.rounding <= high
        )
        return np.where(np.isnan(self.recorded), exact, as_recorded)


def _finding(scope: Scope, analyses: Analyses, arms: Bools, words: str) -> Finding:
    """Everyone assigned from the first breach on was affected."""
    places = np.flatnonzero(any_arm(arms))
    first = analyses[places[0]]
    arm = arms[places[0]].argmax()
    pi = np.where(
        np.isnan(first.recorded.value) | ~first.views.active,
        first.pi_entering,
        first.recorded.value,
    )[arm]
    summary = (
        f"{words}, at {plural(len(places), 'update')}. At {subject(scope.trial, int(first.row))}, "
        f"arm {scope.trial.arms[arm]} had π = {pi:.4g}."
    )
    decisions = np.arange(scope.size if first.stopped else int(first.views.assigned), scope.size)
    return finding(scope, "stopping", summary, np.unique(analyses.row[places]), decisions=decisions)
