"""What an audit had to assume, and the tolerances it derived, in words."""

from itertools import compress

import numpy as np

from trial_ledger.text import plural
from trial_replay.auditing.fit import ASSUMED_DRAWS, PI_ACCURACY, Q_ACCURACY
from trial_replay.auditing.scope import Scope
from trial_replay.history.record import UNDECLARED, declared_decimals


def assumptions(scope: Scope) -> list[str]:
    trial, history = scope.trial, scope.replay.history
    decisions, outcomes, notes = trial.decisions, trial.outcomes, []
    if undated := int((~outcomes.known.stated).sum()):
        declared = (
            'as [records] outcomes = "immediate" declares'
            if trial.design.records.outcomes
            else "which the design does not declare"
        )
        notes.append(
            f"With no known_at, {plural(undated, 'outcome')} count as known before the next "
            f"assignment, {declared}."
        )
    if untimed := int((~decisions.at.stated).sum()):
        notes.append(
            f"With no assigned_at, {plural(untimed, 'assignment')} go by their order or row."
        )
    if backwards := int((np.diff(decisions.at.start[decisions.at.stated]) < 0).sum()):
        notes.append(
            f"The order column stands, although assigned_at runs backwards {plural(backwards, 'time')}."
        )
    if early := int((outcomes.known.end <= decisions.at.start[outcomes.owner]).sum()):
        notes.append(
            f"Dated before their own assignment, {plural(early, 'outcome')} count only after it."
        )
    together = (np.diff(history.changes.owner) == 0) & (np.diff(history.changes.known.start) == 0)
    if together.any():
        notes.append(
            f"Of two values with one known_at, the later row stands ({plural(int(together.sum()), 'time')})."
        )
    notes += _unruled(scope)
    if trial.timezone:
        notes.append(f"Times without a zone are in {trial.timezone}.")
    if trial.voids:
        notes.append(
            f"{plural(len(trial.voids), 'assignment')} voided: still counted, but with no outcome."
        )
    if trial.design.outcome.model == "external":
        notes.append("The outcome model is external: recorded π is taken as given, unchecked.")
    if trial.sources and not trial.live:
        notes.append("The records were imported: the ledger shows their integrity only since then.")
    return notes


def _unruled(scope: Scope) -> list[str]:
    """What the record did that no rule of the design speaks to."""
    trial, views, notes = scope.trial, scope.views[scope.size :], []
    designs = scope.replay.timeline.designs
    if not len(trial.updates.name) and any(each.updates.when == "recorded" for each in designs):
        notes.append("No update was recorded, so q is taken to have stayed at the start weights.")
    unruled = np.array([each.stopping is None for each in designs])[views.version]
    dropped = (~scope.replay.timeline.not_dropped(views))[unruled].any(0)
    if dropped.any():
        arms = ", ".join(compress(trial.arms, dropped))
        notes.append(
            f"Updates dropped {arms} with no [stopping] rule to judge that by: it is taken as given."
        )
    return notes


def tolerances(scope: Scope) -> list[str]:
    record, lines = scope.record, []
    for noun, written, has, accuracy in (
        ("π", record.pi, scope.has_pi, PI_ACCURACY),
        ("q", record.q, scope.has_q, Q_ACCURACY),
    ):
        if has.any():
            rounding = np.maximum(written.by_decimals, written.by_digits)[has].max()
            source = (
                "as declared"
                if declared_decimals(scope.trial.design.records, "q" if noun == "q" else "pi")
                else "as written"
            )
            rounded = f"±{rounding:.2g} for rounding ({source}) and " * bool(rounding > 1e-12)
            lines.append(f"{noun} {rounded}±{accuracy:g} for the engine")
    draws = record.draws[scope.has_pi | scope.has_q]
    if (draws > 0).any():
        lines.append(
            f"π from {draws[draws > 0].min():,} draws: binomial tails of {scope.tail:.2g} for each of "
            f"{plural(scope.comparisons, 'comparison')}"
        )
    if (draws == UNDECLARED).any() and any(
        policy.rule.pi_term or scope.has_pi.any() for policy in scope.replay.policies
    ):
        lines.append(
            f"draws undeclared: π must be exact, or within {ASSUMED_DRAWS:,} draws' error to be ambiguous"
        )
    return [*lines, f"false alarms in at most {scope.alpha:g} of honest trials"]
