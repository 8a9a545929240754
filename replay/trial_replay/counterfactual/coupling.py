"""The coupled counterfactual: reruns that stay as close to the factual trial as q′ allows."""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints
from trial_replay.simulation.cohort import FreshCohort, pick_arms
from trial_replay.simulation.course import Course
from trial_replay.simulation.factual import FittedModel
from trial_replay.simulation.running_sums import Codes
from trial_replay.simulation.runs import Runner, Runs


@dataclass(frozen=True)
class Anchor:
    """The factual trial, a row for each participant."""

    arm: Ints
    q: Floats
    outcome: Floats
    unobserved: Bools


@dataclass(frozen=True)
class Fork:
    """Until `course.start` the two designs agree, so every run is the factual trial."""

    course: Course
    dropped: Bools
    """The arms that the other design had dropped by then."""
    anchor: Anchor


@dataclass(frozen=True)
class Changes(Columns):
    """A row for each run."""

    total: Floats
    enrolled_total: Floats
    assigned: Floats
    moved: Ints
    undecided: Bools
    """Whether the run reached the end of the data without meeting its stopping rule."""


class CoupledCohort(FreshCohort):
    """Keeps the factual arm a with probability min(1, q′_a/q_a), and with it the outcome."""

    def __init__(self, fork: Fork, model: FittedModel, rng: np.random.Generator, runs: int) -> None:
        course, anchor = fork.course, fork.anchor
        unobserved = np.broadcast_to(anchor.unobserved[:, None], (course.size, runs))
        super().__init__(course, rng, unobserved, model.truth(rng, runs, len(course.arms)))
        self._anchor = anchor
        self.arm[:], self.outcome[:] = anchor.arm[:, None], anchor.outcome[:, None]
        pending = np.flatnonzero(anchor.unobserved)
        self.outcome[pending] = self.drawn(pending, self.arm[pending])
        self.factual_outcome = self.outcome.copy()

    def treat(self, rows: Ints, q: Floats) -> None:
        factual_arm, factual_q = self._anchor.arm[rows], self._anchor.q[rows]
        own = factual_q[np.arange(len(rows)), factual_arm]
        moves = self.rng.random((len(rows), self.runs)) * own[:, None] > q[factual_arm]
        row, run = np.nonzero(moves)
        gain = np.maximum(q[:, run] - factual_q[row].T, 0)
        arm = np.repeat(factual_arm[:, None].astype(np.int8), self.runs, axis=1)
        other = pick_arms(gain, self.rng.random(len(row)))
        arm[row, run] = np.where(gain.any(0), other, factual_arm[row])
        kept = arm == factual_arm[:, None]
        self.arm[rows] = arm
        self.outcome[rows] = np.where(kept, self.factual_outcome[rows], self.drawn(rows, arm))

    def reported(self, owner: Ints, value: Floats) -> tuple[Codes, Floats]:
        """One who keeps the arm also keeps any wrong value until it was corrected."""
        arm = self.arm[owner]
        kept = arm == self._anchor.arm[owner, None]
        return arm, np.where(kept, value[:, None], self.outcome[owner])


def rerun(fork: Fork, model: FittedModel, rng: np.random.Generator, runs: int) -> Changes:
    cohort = CoupledCohort(fork, model, rng, runs)
    done = Runner(cohort, fork.dropped).run()
    undecided = ~done.met_rule & (done.size == fork.course.size)
    if fork.course.last.stopping:
        undecided &= ~done.final[0].stopped
    arm, outcome = _over_horizon(cohort, done)
    change = outcome - cohort.factual_outcome
    return Changes(
        total=change.sum(0),
        enrolled_total=np.where(done.enrolled, change, -cohort.factual_outcome).sum(0),
        assigned=done.assigned,
        moved=(arm != fork.anchor.arm[:, None]).sum(0),
        undecided=undecided,
    )


def _over_horizon(cohort: CoupledCohort, done: Runs) -> tuple[Codes, Floats]:
    """Arms and outcomes, with those after a run's end given the selected arm."""
    if done.enrolled.all():
        return cohort.arm, cohort.outcome
    q, course = done.q_over_horizon(), cohort.course
    arm, outcome = cohort.arm.copy(), cohort.outcome.copy()
    for batch in np.flatnonzero(course.leaders >= done.size.min()):
        cohort.treat(course.members[batch], q[batch])
    np.copyto(cohort.arm, arm, where=done.enrolled)
    np.copyto(cohort.outcome, outcome, where=done.enrolled)
    return cohort.arm, cohort.outcome
