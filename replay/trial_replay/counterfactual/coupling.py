"""The coupled counterfactual: reruns that stay as close to the factual trial as q′ allows."""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints
from trial_replay.simulation.cohort import Codes, FreshCohort, pick_arms
from trial_replay.simulation.factual import FittedTrial
from trial_replay.simulation.runs import Runner, Runs


@dataclass(frozen=True)
class FactualData:
    """The recorded arm, q and outcome, a row for each participant."""

    arm: Ints
    q: Floats
    outcome: Floats


@dataclass(frozen=True)
class CoupledRuns(Columns):
    """How each coupled run differs from the factual trial, a row for each."""

    total: Floats
    enrolled_total: Floats
    assigned: Floats
    moved: Ints
    undecided: Bools
    """Whether the run reached the end of the data without meeting its stopping rule."""


class CoupledCohort(FreshCohort):
    """Keeps the factual arm a with probability min(1, q′_a/q_a), and with it the outcome."""

    def __init__(self, fresh: FreshCohort, data: FactualData) -> None:
        super().__init__(fresh.schedule, fresh.rng, fresh.unobserved, fresh.truth)
        self._data = data
        self.arm[:], self.outcome[:] = data.arm[:, None], data.outcome[:, None]
        pending = np.flatnonzero(self.unobserved[:, 0])
        self.outcome[pending] = self.drawn(pending, self.arm[pending])
        self.factual_outcome = self.outcome.copy()

    def treat(self, rows: Ints, q: Floats) -> None:
        """Keep each factual arm where possible, and otherwise draw from the arms that gained q."""
        factual_arm, factual_q = self._data.arm[rows], self._data.q[rows]
        own = factual_q[np.arange(len(rows)), factual_arm]
        moves = self.rng.random((len(rows), self.runs)) * own[:, None] > q[factual_arm]
        row, run = np.nonzero(moves)
        gain = np.maximum(q[:, run] - factual_q[row].T, 0)
        arm = np.repeat(factual_arm[:, None].astype(self.arm.dtype), self.runs, axis=1)
        other = pick_arms(gain, self.rng.random(len(row)))
        arm[row, run] = np.where(gain.any(0), other, factual_arm[row])
        kept = arm == factual_arm[:, None]
        self.arm[rows] = arm
        self.outcome[rows] = np.where(kept, self.factual_outcome[rows], self.drawn(rows, arm))

    def reported(self, owner: Ints, value: Floats) -> tuple[Codes, Floats]:
        """Return reports' arms and outcomes. Whoever keeps the arm keeps its reporting errors too."""
        arm = self.arm[owner]
        kept = arm == self._data.arm[owner, None]
        return arm, np.where(kept, value[:, None], self.outcome[owner])


def rerun(
    fitted: FittedTrial, data: FactualData, dropped: Bools, rng: np.random.Generator, runs: int
) -> CoupledRuns:
    """Return how coupled runs differ from the trial. They begin with the arms in `dropped` gone."""
    cohort = CoupledCohort(fitted.cohort(rng, runs), data)
    done = Runner(cohort, dropped).run()
    undecided = ~done.met_rule & (done.size == cohort.schedule.size)
    if cohort.schedule.last.stopping:
        undecided &= ~done.final[0].stopped
    arm, outcome = _over_horizon(cohort, done)
    change = outcome - cohort.factual_outcome
    return CoupledRuns(
        total=change.sum(0),
        enrolled_total=np.where(done.enrolled, change, -cohort.factual_outcome).sum(0),
        assigned=done.assigned,
        moved=(arm != data.arm[:, None]).sum(0),
        undecided=undecided,
    )


def _over_horizon(cohort: CoupledCohort, done: Runs) -> tuple[Codes, Floats]:
    """Arms and outcomes, with those after a run's end given the selected arm."""
    if done.enrolled.all():
        return cohort.arm, cohort.outcome
    q, schedule = done.q_over_horizon(), cohort.schedule
    arm, outcome = cohort.arm.copy(), cohort.outcome.copy()
    for batch in np.flatnonzero(schedule.first_in_batch >= done.size.min()):
        cohort.treat(schedule.members[batch], q[batch])
    np.copyto(cohort.arm, arm, where=done.enrolled)
    np.copyto(cohort.outcome, outcome, where=done.enrolled)
    return cohort.arm, cohort.outcome
