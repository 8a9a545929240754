"""The shadow: what another design would have decided on the factual history."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.design import Design
from trial_ledger.progress import report_progress
from trial_replay.history.data_cuts import DataCuts
from trial_replay.numerics.arrays import Bools, Floats, Ints, chunks, groups
from trial_replay.numerics.logspace import log, log_shares
from trial_replay.replaying.engine import distinct_cuts, recompute, span_of, target_of
from trial_replay.replaying.sequences import mechanism_states, q_from
from trial_replay.simulation.course import Course
from trial_replay.simulation.factual import Facts

Q_TOLERANCE = 2e-6
"""Two q this close are the same, each being within 1e-6 of its exact value."""


@dataclass(frozen=True)
class Cast:
    """q′ and the dropped arms at each decision, and where the other design would have stopped."""

    q: Floats
    dropped: Bools
    stop: int | None
    first_difference: int | None


def cast(facts: Facts, course: Course) -> Cast:
    """Where the stopping rule is the trial's own, its recorded drops and stop stand."""
    judged = _differs_in_stopping(facts, course)
    dropped, stop = _stopping(facts, course, judged)
    active = course.cuts.active & ~dropped
    cuts = replace(course.cuts, active=active, eligible=active & facts.trial.decisions.open)
    q: Floats = np.empty(active.shape)
    for rows in chunks(course.size, len(course.arms)):
        q[rows] = _target(facts, course, cuts[rows], rows)
        report_progress("Computing the shadow", rows.stop, course.size)
    states = mechanism_states(course.designs, cuts.version, cuts.stratum, facts.arm)
    q = q_from(course.designs, cuts.version, states, q)
    if course.enrolment < course.size:
        stop = course.enrolment if stop is None else min(stop, course.enrolment)
    differs = (np.abs(q - facts.replay.q) > Q_TOLERANCE).any(-1)
    differs |= (dropped != (facts.dropped & ~facts.closed & course.cuts.active)).any(-1)
    differs[course.size if stop is None else stop :] = True
    return Cast(q, dropped, stop, int(differs.argmax()) if differs.any() else None)


def _target(facts: Facts, course: Course, cuts: DataCuts, rows: slice) -> Floats:
    history = facts.replay.history
    if not facts.external:
        first, place = distinct_cuts(cuts)
        cases = recompute(course.designs, cuts[first], history.stats(cuts[first]))
        return target_of(course.designs, cases)[place]
    span = span_of(course.designs, cuts.version, cuts)
    with np.errstate(invalid="ignore"):
        log_pi = log_shares(log(facts.replay.record.pi.value[rows].clip(0, 1)), span)
    cases = recompute(course.designs, cuts, history.stats(cuts))
    return target_of(course.designs, replace(cases, log_pi=log_pi))


def _stopping_terms(design: Design) -> object:
    rule = design.stopping
    return rule and (rule, design.outcome, design.updates, design.allocation.burn_in, design.arms)


def _differs_in_stopping(facts: Facts, course: Course) -> Bools:
    terms = [_stopping_terms(compiled.stated) for compiled in course.designs]
    # A course's designs begin with the trial's own.
    kind = np.array([terms.index(each) for each in terms])
    return np.asarray(kind[course.cuts.version] != kind[facts.cuts.version])


def _stopping(facts: Facts, course: Course, judged: Bools) -> tuple[Bools, int | None]:
    """The drops at each decision, and the first stop. No arm is dropped after it."""
    recorded = facts.dropped & ~facts.closed & course.cuts.active & ~judged[:, None]
    first_judged = int(judged.argmax()) if judged.any() else course.size
    dropped = recorded.copy()
    dropped[first_judged:] |= recorded[:first_judged].any(0)
    rows = np.flatnonzero(course.looks & judged & (not facts.external))
    while len(rows):
        active = course.cuts.active[rows] & ~dropped[rows]
        left, stopped = _standings(facts, course, rows, active)
        if not (acted := stopped | (left != active).any(-1)).any():
            break
        first = int(acted.argmax())
        dropped[rows[first] :] |= active[first] & ~left[first]
        if stopped[first]:
            return dropped, int(rows[first])
        rows = rows[first + 1 :]
    return dropped, None


def _standings(facts: Facts, course: Course, rows: Ints, active: Bools) -> tuple[Bools, Bools]:
    cuts = course.cuts[rows]
    stats = facts.replay.history.stats(cuts)
    left, stopped = active.copy(), np.zeros(len(rows), dtype=bool)
    for version, own in groups(cuts.version):
        compiled = course.designs[version]
        log_pi = compiled.log_pi(stats[own], active[own])
        standing = compiled.interim_decision(stats[own], active[own], log_pi)
        left[own], stopped[own] = standing.active, standing.stopped
    return left, stopped
