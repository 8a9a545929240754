"""Reading a record under a mechanism: whether its q column holds q or the target, and what q was."""

from dataclasses import replace
from itertools import product

import numpy as np

from trial_replay.auditing.context import AuditContext, MechanismRecord
from trial_replay.auditing.tolerance import Q_ACCURACY, expected_q, pi_as_recorded, q_limits
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.designs.sequencing import SAME_TARGET, has_changed
from trial_replay.history.rounding import Written
from trial_replay.history.trial import NONE
from trial_replay.mechanisms import Sequences
from trial_replay.numerics.arrays import Bools, Floats, Ints, any_arm
from trial_replay.numerics.intervals import Interval, either
from trial_replay.replaying.engine import distinct_cuts
from trial_replay.replaying.sequences import run_mechanisms
from trial_replay.replaying.ties import bounds_of


def with_mechanisms(context: AuditContext) -> AuditContext:
    """The context with its mechanisms run, under the one reading that is nearest to the record."""
    if not context.replay.restricts:
        return context
    decisions, written = context.trial.decisions, context.record.q[: context.size]
    own = any_arm(~np.isnan(decisions.q)) | ~np.isnan(decisions.q_assigned)
    adapting = (
        context.cuts.adaptive[: context.size]
        & context.setting(_restarts_at_targets)[: context.size]
    )
    as_target = not _distance(written.value[own], written.rounding[own], context.replay.target[own])
    readings = (False,) if context.trial.live else (True,) if as_target else (False, True)
    best, least = context, (np.inf, np.inf)
    for is_target, at_updates in product(readings, (False, True)[: 1 + int(adapting.any())]):
        holds_target = written.present & (~own | is_target)
        other = replace(context, mechanisms=_run(context, holds_target, adapting & at_updates))
        impossible = (other.as_drawn.q[np.arange(context.size), decisions.arm] == 0).sum()
        misfit = _distance(written.value[own], written.rounding[own], other.q[own]), impossible
        if misfit < least:
            best, least = other, misfit
        if not any(least):
            break
    return best


def _restarts_at_targets(compiled: CompiledDesign) -> bool:
    return compiled.rule.varies and compiled.mechanism.restarts


def _distance(recorded: Floats, rounding: Floats, expected: Floats) -> float:
    """How far recorded cells are from expected ones, beyond a whole unit of their last place."""
    return float(
        np.nansum((np.abs(recorded.clip(0, 1) - expected) - 2 * rounding - Q_ACCURACY).clip(0))
    )


def _run(context: AuditContext, holds_target: Bools, restarting: Bools) -> MechanismRecord:
    """`restarting` marks the decisions at which every update counts as a new target."""
    replay, written = context.replay, context.record.q[: context.size]
    sequences, arrivals = replay.sequences, replay.arrivals
    if not context.trial.live:
        if context.setting(_restarts_at_targets).any():
            target, reach = _target_as_recorded(context)
            sequences = replace(sequences, target=target, target_range=reach)
        if (of_q := written.present & ~holds_target).any():
            value = np.where(of_q[:, None], written.value.clip(0, 1), np.nan)
            room = 2 * written.rounding + Q_ACCURACY
            sequences = replace(sequences, recorded_q=Interval(value - room, value + room))
        sequences = _with_own_targets(
            sequences, _in_any_notation(written), holds_target & context.whole_q
        )
    cuts = context.cuts[: context.size]
    update = np.where(cuts.update == NONE, -2 - cuts.assigned, cuts.update)
    if restarting.any():
        arrivals = replace(arrivals, update=update * restarting)
    bounds = sequences.target_bounds()
    uncertain = any_arm(bounds.high - bounds.low > 2 * SAME_TARGET)
    if sequences.target_range:
        period = _periods(arrivals.stratum, update, sequences.target, uncertain)
        arrivals = replace(arrivals, period=period)
    states, problems = run_mechanisms(
        replay.designs, list(context.trial.factors), arrivals, sequences
    )
    if sequences.recorded_q and uncertain.any():
        # A target that is fitted to rounded q is itself known only to about their last place.
        states = replace(states, slack=uncertain * (2 * written.rounding.max(-1) + Q_ACCURACY))
    return MechanismRecord(states, holds_target & states.restricted, problems)


def _periods(stratum: Ints, update: Ints, target: Floats, uncertain: Bools) -> Ints:
    """A number for each decision, that goes up wherever its stratum's target may have changed."""
    rows = np.argsort(stratum, kind="stable")
    now, before, period = rows[1:], rows[:-1], np.zeros_like(rows)
    unseen = (update[now] != update[before]) & (uncertain[now] | uncertain[before])
    period[now] = np.cumsum(unseen | has_changed(target[now], target[before]))
    return period


def _in_any_notation(written: Written) -> Written:
    """The same cells with a whole unit of room, since truncation is not yet told from rounding."""
    return replace(written, places=written.places - np.log10(2))


def _target_as_recorded(context: AuditContext) -> tuple[Floats, Interval]:
    """The target that the system had, by its recorded π, and bounds on it by every tolerance."""
    target = np.array(context.replay.target)
    reach = Interval(target.copy(), target.copy())
    for rows in context.batches(np.flatnonzero(context.cuts.adaptive[: context.size])):
        first, place = distinct_cuts(context.cuts[rows])
        comparison = context.comparison(rows[first]).assuming_draws()
        values = replace(comparison.recorded, pi=_in_any_notation(comparison.recorded.pi))
        comparison = replace(comparison, recorded=values)
        if context.replay.history.tied(context.cuts[rows[first]]).any():
            comparison = replace(comparison, bounds=bounds_of(context.computation(rows[first])))
        limits, has_pi = q_limits(comparison), pi_as_recorded(comparison)[0][:, None]
        target[rows] = np.where(has_pi[place], expected_q(comparison)[place], target[rows])
        reach.low[rows], reach.high[rows] = limits.low[place], limits.high[place]
    return target, reach


def _with_own_targets(sequences: Sequences, written: Written, rows: Bools) -> Sequences:
    """Where the record holds the target itself, blocks were filled from it, as written or unrounded.

    A wrong one is the `q` check's finding, and the arms need only follow from it.
    """
    if sequences.target_range is None or not rows.any():
        return sequences
    low, high, value = (
        np.nan_to_num(each).clip(0, 1) for each in (written.low, written.high, written.value)
    )
    differs = rows & any_arm(
        (sequences.target < low - Q_ACCURACY) | (sequences.target > high + Q_ACCURACY)
    )
    shares = value / value.sum(-1, keepdims=True).clip(1e-300)
    target = np.where(differs[:, None], shares, sequences.target)
    sound = sequences.target_bounds()
    apart = any_arm((sound.high < low - Q_ACCURACY) | (sound.low > high + Q_ACCURACY))
    both = sound.map(lambda end: end.clip(low, high))
    both = Interval(np.minimum(both.low, shares), np.maximum(both.high, shares))
    reach = either(rows[:, None], either(apart[:, None], Interval(low, high), both), sound)
    return replace(sequences, target=target, target_range=reach)
