"""The `stopping` check: arms were dropped, and the trial ended, when [stopping] says and only then."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.errors import shown
from trial_ledger.stop_reasons import OTHER_REASONS, RULE_REASONS
from trial_ledger.text import distinct_figures, plural
from trial_replay.auditing.agreement import UNDATED
from trial_replay.auditing.analyses import Analyses, analyses_of
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import finding, subject
from trial_replay.auditing.outside_rules import TRANSLATE, doubts_outside_rules
from trial_replay.auditing.result import Finding
from trial_replay.auditing.thresholds import Probabilities
from trial_replay.numerics.arrays import Bools, Columns, any_arm, groups

_ONE_ARM_LEFT = ("superiority", "inferiority")
"""Either may be given as the reason when drops leave a single arm."""


@dataclass(frozen=True)
class Breaches(Columns):
    """For each analysis, the arms that each kind of breach concerns."""

    wrong_drop: Bools
    missed_drop: Bools
    wrong_stop: Bools
    missed_stop: Bools


_WORDS = {
    "wrong_drop": "An arm was dropped although no rule dropped it, or it came back",
    "missed_drop": "An arm stayed in although {}",
    "wrong_stop": "The trial was stopped although the rules had not ended it",
    "missed_stop": "The trial went on although the rules had ended it",
}


def check_stopping(context: AuditContext) -> CheckResult:
    """Whether each drop and stop follows from [stopping], and none that was due was missed."""
    doubts = doubts_outside_rules(context)
    if not any(compiled.stopping for compiled in context.replay.designs):
        return CheckResult(False, "the design has no [stopping] rules", doubts=doubts)
    analyses = analyses_of(context)
    if not len(analyses.row):
        return CheckResult(False, "no update has come after burn-in", doubts=doubts)
    dropping, coverage = any_arm(analyses.dropped), plural(len(analyses.row), "update")
    assumed = context.rests_on_undated[analyses.row] & (dropping | ~analyses.recorded.present)
    if assumed.any():
        summary = f"The stopping rule at {plural(int(assumed.sum()), 'update')} {UNDATED}."
        doubts.append(finding(context, "stopping", summary, np.unique(analyses.row[assumed])))
    if np.isnan(analyses.pi_entering[dropping]).any():
        coverage += "; a drop with no external π recorded is taken as given"
    failures, more = _judge(context, analyses[~assumed])
    return CheckResult(True, coverage, failures, doubts + more)


def _judge(context: AuditContext, analyses: Analyses) -> tuple[list[Finding], list[Finding]]:
    """The failures and the doubts."""
    failures, doubts, strict = [], [], _breaches(context, analyses, generous=False)
    rules = [each.stopping for each in context.replay.designs if each.stopping]
    keys = {key for each in rules for key in each.criteria}
    misnamed = _says(analyses, set(RULE_REASONS) - {*keys, *_ONE_ARM_LEFT})
    if (misnamed := misnamed & ~any_arm(strict.wrong_stop)[:, None] & analyses.cuts.active).any():
        words = "The rules ended the trial, but not the rule that the record names"
        doubts.append(_finding(context, analyses, misnamed, words))
    suspect = any_arm(np.hstack(list(vars(strict).values())))
    analyses, strict = analyses[suspect], strict[suspect]
    # A trial may end for safety, or at its planned size, and then breaks no rule.
    claimed = _says(analyses, {*RULE_REASONS, *keys})
    unexplained = strict.wrong_stop & ~claimed & ~_says(analyses, OTHER_REASONS)
    if unexplained.any() and context.size < (context.trial.design.planned_size or np.inf):
        doubts.append(_finding(context, analyses, unexplained, _WORDS["wrong_stop"], TRANSLATE))
    strict = replace(strict, wrong_stop=strict.wrong_stop & claimed)
    generous = _breaches(context, analyses, generous=True)
    drops = dict.fromkeys(c.description for each in rules for c in each.that("drop").values())
    for kind, template in _WORDS.items():
        arms, words = getattr(strict, kind), template.format(", or ".join(drops))
        if (arms & getattr(generous, kind)).any():
            failures.append(_finding(context, analyses, arms, words))
        elif arms.any():
            hedged = f"{words}, unless times tied or [records] draws is missing"
            doubts.append(_finding(context, analyses, arms, hedged))
    return failures, doubts


def _says(analyses: Analyses, reasons: Collection[str]) -> Bools:
    """The analyses that stopped the trial for one of these reasons: (analyses, 1)."""
    said = analyses.stopped
    said[said] = [reason in reasons for reason in analyses.reason[said]]
    return said[:, None]


def _breaches(context: AuditContext, analyses: Analyses, *, generous: bool) -> Breaches:
    """`generous` allows for tied outcomes, and for draws that the design does not declare."""
    found = np.zeros((len(_WORDS), *analyses.entering.shape), dtype=bool)
    for _, rows in groups(analyses.cuts.version):
        found[:, rows] = list(vars(_under_one_design(context, analyses[rows], generous)).values())
    return Breaches(*found)


def _under_one_design(context: AuditContext, analyses: Analyses, generous: bool) -> Breaches:
    entering, left = analyses.entering, analyses.cuts.active
    due, stopped = analyses.due[:, None], analyses.stopped[:, None]
    before = Probabilities(context, analyses, entering, analyses.pi_entering, generous)
    after = Probabilities(context, analyses, left, analyses.pi_left, generous)
    droppable = due & before.may_meet("drop") & ~before.recorded_above_drop
    last_standing = (left & ~after.may_meet("drop")).sum(-1) <= 1
    ends = any_arm(left & after.may_meet("stop")) | last_standing | _ends_exactly(context, analyses)
    # An update that ends the trial may list the winner alone as active.
    won = stopped & due & any_arm(entering & before.may_meet("stop"))[:, None]
    leader = np.arange(left.shape[1]) == np.nan_to_num(analyses.pi_left).argmax(-1)[:, None]
    going_on = left & due & ~stopped & (analyses.cuts.assigned < context.size)[:, None]
    return Breaches(
        wrong_drop=~won & ((analyses.dropped & ~droppable) | (left & ~entering)),
        missed_drop=going_on & (before.must_meet("drop") | after.must_meet("drop")),
        wrong_stop=stopped & ~(due & ends[:, None]) & ~won & leader,
        missed_stop=going_on & ((left.sum(-1) <= 1)[:, None] | after.must_meet("stop")),
    )


def _ends_exactly(context: AuditContext, analyses: Analyses) -> Bools:
    """Whether a recorded stop follows from exact π, after drops that it did not bother to list."""
    ends = analyses.stopped & ~analyses.recorded.present & (not context.is_external)
    if ends.any():
        exact = context.replay.recompute_from(analyses.cuts[ends])
        compiled, inputs = context.replay.designs[exact.version[0]], exact.inputs
        ends[ends] = compiled.interim_decision(inputs.stats, inputs.active, exact.log_pi).stopped
    return np.asarray(ends)


def _finding(
    context: AuditContext, analyses: Analyses, arms: Bools, words: str, advice: str = ""
) -> Finding:
    """Everyone assigned from the first breach on was affected."""
    places = np.flatnonzero(any_arm(arms))
    first, arm = places[0], arms[places[0]].argmax()
    exact, written = analyses.pi_entering[first, arm], analyses.recorded.value[first, arm]
    rules = context.replay.designs[analyses.cuts.version[first]].stopping
    limits = {key: each.threshold for key, each in rules.criteria.items()} if rules else {}
    figures = distinct_figures(*np.nan_to_num([exact, written]), *limits.values(), digits=4)
    had = [f"exact π = {figures[0]}"] * (not np.isnan(exact))
    had += [f"recorded π = {figures[1]}"] * (not np.isnan(written) and figures[0] != figures[1])
    against = ", ".join(f"{key} {each}" for key, each in zip(limits, figures[2:], strict=True))
    summary = (
        f"{words}, at {plural(len(places), 'update')}. At {subject(context.trial, analyses.row[first])}, "
        f"arm {context.trial.arms[arm]} had {' and '.join(had) or 'no π'} ({against or 'no threshold'})."
    )
    if reason := analyses.reason[first]:
        summary += f" The reason given for stopping is {shown(reason)}.{advice}"
    decisions = np.arange(context.size if reason else analyses.cuts.assigned[first], context.size)
    rows = np.unique(analyses.row[places])
    return finding(context, "stopping", summary, rows, decisions=decisions)
