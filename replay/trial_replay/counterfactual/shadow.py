"""The shadow: what another design would have decided on the factual history."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.progress import report_progress
from trial_replay.history.data_cuts import DataCuts
from trial_replay.mechanisms import Sequences
from trial_replay.numerics.arrays import Bools, Floats, Ints, chunks, groups
from trial_replay.numerics.logspace import log, log_shares
from trial_replay.replaying.recomputing import (
    arrivals_of,
    check_weights,
    distinct_cuts,
    recompute,
    span_of,
    target_of,
    with_counts,
)
from trial_replay.replaying.sequences import run_mechanisms
from trial_replay.simulation.factual import FactualTrial
from trial_replay.simulation.schedule import TrialSchedule

Q_TOLERANCE = 2e-6
"""Two q this close are the same, each being within 1e-6 of its exact value."""


@dataclass(frozen=True, eq=False)
class OtherDesign:
    """Another design on the factual timeline, and what it would have decided there."""

    name: str
    schedule: TrialSchedule
    q: Floats
    """q′ at each decision: (decisions, arms), like `dropped`."""
    dropped: Bools
    stop: int | None
    """How many were enrolled when it would have stopped."""
    first_difference: int | None
    """The first decision, from 0, at which it parts from the trial."""


def shadow_of(name: str, factual: FactualTrial, schedule: TrialSchedule) -> OtherDesign:
    """Return q′ on the factual history. Under the trial's own stopping rule, its drops and stop stand."""
    dropped, stop = _stopping(factual, schedule)
    active = schedule.cuts.active & ~dropped
    cuts = replace(schedule.cuts, active=active, eligible=active & factual.trial.decisions.open)
    cuts = with_counts(schedule.designs, cuts, factual.trial, factual.replay.history)
    q: Floats = np.empty(active.shape)
    for rows in chunks(schedule.size, len(schedule.arms)):
        q[rows] = _target(factual, schedule, cuts[rows], rows)
        report_progress("Computing the shadow", rows.stop, schedule.size)
    if schedule.restricts:
        arrivals = arrivals_of(schedule.designs, cuts, factual.trial)
        record = Sequences(factual.arm < 0, factual.arm, q)
        q = run_mechanisms(schedule.designs, schedule.factors, arrivals, record)[0].q(q)
    if schedule.enrolment < schedule.size:
        stop = schedule.enrolment if stop is None else min(stop, schedule.enrolment)
    differs = (np.abs(q - factual.q) > Q_TOLERANCE).any(-1)
    differs |= (dropped != (factual.dropped & ~factual.closed & schedule.cuts.active)).any(-1)
    differs[schedule.size if stop is None else stop :] = True
    return OtherDesign(
        name, schedule, q, dropped, stop, int(differs.argmax()) if differs.any() else None
    )


def _target(factual: FactualTrial, schedule: TrialSchedule, cuts: DataCuts, rows: slice) -> Floats:
    history, decisions = factual.replay.history, np.arange(rows.start, rows.stop)
    if not factual.external:
        first, place = distinct_cuts(cuts)
        exact = recompute(schedule.designs, cuts[first], history.stats(cuts[first]))
        target = target_of(schedule.designs, exact)[place]
        if np.isnan(target).any():
            check_weights(schedule.designs, exact[place], factual.trial, decisions)
        return target
    span = span_of(schedule.designs, cuts.version, cuts)
    with np.errstate(invalid="ignore"):
        log_pi = log_shares(log(factual.replay.record.pi.value[rows].clip(0, 1)), span)
    exact = replace(recompute(schedule.designs, cuts, history.stats(cuts)), log_pi=log_pi)
    check_weights(schedule.designs, exact, factual.trial, decisions)
    return target_of(schedule.designs, exact)


def _differs_in_stopping(factual: FactualTrial, schedule: TrialSchedule) -> Bools:
    """Return the decisions at which the stopping rule, or what it sees, is not the trial's own."""
    terms = [
        each.stopping
        and (each.stopping, each.outcome, each.updates, each.allocation.burn_in, each.arms)
        for each in (compiled.stated for compiled in schedule.designs)
    ]
    # The schedule's designs begin with the trial's own.
    kind = np.array([terms.index(each) for each in terms])
    return np.asarray(kind[schedule.cuts.version] != kind[factual.cuts.version])


def _stopping(factual: FactualTrial, schedule: TrialSchedule) -> tuple[Bools, int | None]:
    """The drops at each decision, and the first stop. No arm is dropped after it."""
    judged = _differs_in_stopping(factual, schedule)
    recorded = factual.dropped & ~factual.closed & schedule.cuts.active & ~judged[:, None]
    first_judged = int(judged.argmax()) if judged.any() else schedule.size
    dropped = recorded.copy()
    dropped[first_judged:] |= recorded[:first_judged].any(0)
    rows = np.flatnonzero(schedule.looks & judged & (not factual.external))
    while len(rows):
        active = schedule.cuts.active[rows] & ~dropped[rows]
        left, stopped = _interim_decisions(factual, schedule, rows, active)
        if not (acted := stopped | (left != active).any(-1)).any():
            break
        first = int(acted.argmax())
        dropped[rows[first] :] |= active[first] & ~left[first]
        if stopped[first]:
            return dropped, int(rows[first])
        rows = rows[first + 1 :]
    return dropped, None


def _interim_decisions(
    factual: FactualTrial, schedule: TrialSchedule, rows: Ints, active: Bools
) -> tuple[Bools, Bools]:
    cuts = schedule.cuts[rows]
    stats = factual.replay.history.stats(cuts)
    left, stopped = active.copy(), np.zeros(len(rows), dtype=bool)
    for version, own in groups(cuts.version):
        compiled = schedule.designs[version]
        log_pi = compiled.log_pi(stats[own], active[own])
        decision = compiled.interim_decision(stats[own], active[own], log_pi)
        left[own], stopped[own] = decision.active, decision.stopped
    return left, stopped
