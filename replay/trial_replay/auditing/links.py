"""The `history`, `pi` and `q` checks: the rows that differ or are in doubt, as findings."""

import numpy as np

from trial_replay.arrays import Ints
from trial_replay.auditing.agreement import TIES, UNDATED, Compared
from trial_replay.auditing.diagnosis import Group, diagnose
from trial_replay.auditing.examples import example_of, tie_range
from trial_replay.auditing.external import screen_external_pi
from trial_replay.auditing.findings import counted, covered, decisions_of, effect_of, finding
from trial_replay.auditing.fit import HISTORY, PI, Q_ACCURACY, Link, Q, expected_q
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import FEWEST_DRAWS, Checked, Scope
from trial_replay.history.record import SYMBOLS
from trial_replay.history.rounding import Notation

_SHOULD = {"history": "the rebuilt history", "pi": "exact π", "q": "the design's rule"}


def check_history(compared: Compared, *, with_causes: bool) -> Checked:
    """Whether each update's recorded counts are those of the outcomes known at its cut-off."""
    if not len(compared.links[HISTORY].compared):
        return Checked(False, "no update recorded its counts")
    return _checked(compared, HISTORY, with_causes)


def check_pi(compared: Compared, *, with_causes: bool) -> Checked:
    """Whether recorded π is exact π, within rounding and Monte Carlo error."""
    scope, rows = compared.scope, compared.links[PI].compared
    if scope.is_external:
        why = "the model is external, so recorded π was only screened against the outcomes"
        return Checked(False, why, doubts=screen_external_pi(scope))
    if not len(rows):
        return Checked(False, "no π was well formed" if scope.has_pi.any() else "no π was recorded")
    checked = _checked(compared, PI, with_causes)
    if scope.too_few_draws[rows].any():
        checked.ran, checked.coverage = False, f"π from under {FEWEST_DRAWS} draws is too rough"
    return checked


def check_q(compared: Compared, *, with_causes: bool) -> Checked:
    """Whether recorded q is what the design's rule gives."""
    scope = compared.scope
    if not len(compared.links[Q].compared):
        return Checked(
            False, "no q could be compared" if scope.has_q.any() else "no q was recorded"
        )
    checked = _checked(compared, Q, with_causes)
    checked.failures += _contradictions(scope)
    return checked


def _contradictions(scope: Scope) -> list[Finding]:
    decisions = scope.trial.decisions
    rows = np.flatnonzero(~np.isnan(decisions.q_assigned))
    cell = np.arange(len(rows)), decisions.arm[rows]
    bare, own = decisions.q_assigned[rows].clip(-1, 2), decisions.q[rows][cell].clip(-1, 2)
    room = scope.record.q[rows].rounding[cell] + scope.replay.reader.q_assigned_unit[rows] / 2
    gap = np.abs(own - bare)
    if not (differs := gap > room + Q_ACCURACY).any():
        return []
    where = counted(scope, rows[differs])
    summary = f"The q column differs from the assigned arm's own q_ column at {where}."
    return [finding(scope, "q", summary, rows[differs], size=gap[differs].max())]


def _checked(compared: Compared, link: Link, with_causes: bool) -> Checked:
    scope, agreement = compared.scope, compared.links[link]
    groups = [Group(agreement.failed, [])] * bool(len(agreement.failed))
    if groups and with_causes:
        dated = np.setdiff1d(agreement.compared, agreement.in_doubt.get(UNDATED, []))
        groups = diagnose(scope, link, agreement.failed, dated)
    return Checked(
        True,
        covered(scope, agreement.compared),
        [_failure(scope, link, group) for group in groups],
        [_doubt(scope, link, rows, why) for why, rows in agreement.in_doubt.items()]
        + _one_place(scope, link, agreement.compared),
    )


def _one_place(scope: Scope, link: Link, rows: Ints) -> list[Finding]:
    """One place hides so much that it stands only if the design declares it."""
    if link.name not in SYMBOLS:
        return []
    rows = rows[getattr(scope.record, link.name).has(Notation.ONE_PLACE)[rows]]
    summary = (
        f"The record of {link.noun} at {counted(scope, rows)} fits only if it was rounded to one "
        "place. Declare [records] decimals, or give --assume records.decimals=1."
    )
    return [finding(scope, link.name, summary, rows)] if len(rows) else []


def _affected(scope: Scope, link: Link, rows: Ints) -> Ints:
    """Wrong counts touch everyone randomised under the update, whatever their own record says."""
    under = np.isin(scope.views.update[: scope.size], rows[rows >= scope.size] - scope.size)
    return np.union1d(decisions_of(scope, rows), np.flatnonzero(under & (link is HISTORY)))


def _failure(scope: Scope, link: Link, group: Group) -> Finding:
    example, decisions = example_of(scope, link, group.rows), _affected(scope, link, group.rows)
    q = None
    if group.hypotheses and len(decisions) and not scope.whole_q[decisions].any():
        q = expected_q(group.hypotheses[0].comparison(scope, decisions))
    verb = "differ" if link is HISTORY else "differs"
    return finding(
        scope,
        link.name,
        f"Recorded {link.noun} {verb} from {_SHOULD[link.name]} at {counted(scope, group.rows)}.",
        group.rows,
        decisions=decisions,
        causes=list(dict.fromkeys(each.cause for each in group.hypotheses)),
        explanations=[f"consistent with {each.text}" for each in group.hypotheses]
        or ["no known cause fits"],
        size=abs(example.recorded - example.expected),
        example=example,
        **effect_of(scope, decisions, q),
    )


def _doubt(scope: Scope, link: Link, rows: Ints, why: str) -> Finding:
    summary = f"The record of {link.noun} at {counted(scope, rows)} {why}."
    example = None if why == UNDATED else example_of(scope, link, rows)
    if why == TIES:
        summary += " " + tie_range(scope, rows[0])
    return finding(
        scope, link.name, summary, rows, decisions=_affected(scope, link, rows), example=example
    )
