"""Running many trials in step, a batch of participants at a time, by the audit's own rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK
from trial_replay.designs.compiled import PI_TOLERANCE, RuleInputs
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Bools, Floats, Ints, groups, packed
from trial_replay.posterior import Posterior
from trial_replay.simulation.cohort import Cohort
from trial_replay.simulation.estimators import Sample
from trial_replay.simulation.knowledge import Knowledge
from trial_replay.stopping import InterimDecision

CACHED_CELLS = 2**15
"""A large batch is treated in pieces of about this many participants × runs."""


@dataclass(frozen=True)
class Runs:
    """Finished trials. The cohort's rows past a run's `size` mean nothing."""

    cohort: Cohort
    q: Floats
    """The mean q in each batch: (batches, arms, runs)."""
    size: Ints
    active: Bools
    """The arms left when enrolment ended: (runs, arms)."""
    met_rule: Bools
    """Whether an interim analysis stopped the run."""

    @cached_property
    def enrolled(self) -> Bools:
        return np.arange(self.cohort.course.size)[:, None] < self.size

    @cached_property
    def sample(self) -> Sample:
        cohort, course = self.cohort, self.cohort.course
        arm = np.where(self.enrolled & ~cohort.unobserved, cohort.arm, len(course.arms))
        return Sample(
            arm=arm,
            outcome=cohort.outcome,
            q=self.q,
            q_row=course.batch,
            batch=course.batch,
            stratum=course.stratum,
            eligible=course.cuts.eligible,
            reference=course.reference,
            model=course.last.model,
        )

    @cached_property
    def assigned(self) -> Floats:
        """How many were enrolled on each arm: (runs, arms)."""
        arms = len(self.cohort.course.arms)
        arm = np.where(self.enrolled, self.cohort.arm, arms)
        return np.array([(arm == each).sum(0, dtype=np.int32) for each in range(arms)], float).T

    @cached_property
    def final(self) -> list[InterimDecision]:
        """Each stratum's standing after the last outcome."""
        course, compiled = self.cohort.course, self.cohort.course.last

        def standing(stats: SufficientStats) -> InterimDecision:
            log_pi = compiled.log_pi(stats, self.active, PI_TOLERANCE)
            return compiled.interim_decision(stats, self.active, log_pi)

        strata = int(course.stratum.max()) + 1
        if not compiled.stated.strata:
            return [standing(self.sample.stats)] * strata
        stats = self.sample.stats_by(course.stratum)
        return [standing(stats[stratum]) for stratum in range(strata)]

    def selected(self, stratum: int, among: Bools | bool = True) -> Floats:
        """1 for the arm with the highest final π, ties split: (runs, arms)."""
        pi = np.where(among, np.exp(self.final[stratum].log_pi), -1.0)
        top = pi >= pi.max(-1, keepdims=True) - THRESHOLD_SLACK
        return np.asarray(top / top.sum(-1, keepdims=True))

    def q_over_horizon(self) -> Floats:
        """`q`, with everyone after a run's end given the selected arm of those open to them."""
        course = self.cohort.course
        after = course.leaders[:, None, None] >= self.size
        if not after.any():
            return self.q
        q, open_arms = self.q.copy(), course.open[course.leaders]
        stratum = course.stratum[course.leaders]
        for _, rows in groups(packed(open_arms) * len(self.final) + stratum):
            chosen = self.selected(int(stratum[rows][0]), open_arms[rows][0])
            q[rows] = np.where(after[rows], chosen.T, q[rows])
        return q


class Runner:
    """Takes a cohort through its course. A run that has stopped goes on unheeded, to keep step."""

    def __init__(self, cohort: Cohort, dropped: Bools | bool = False) -> None:
        self._cohort, self._course = cohort, cohort.course
        shape = (cohort.runs, len(self._course.arms))
        self._dropped = np.zeros(shape, dtype=bool, order="F") | dropped
        self._dropped_at_stop = self._dropped.copy()
        self._size = np.full(cohort.runs, self._course.enrolment)
        self._stopped = np.zeros(cohort.runs, dtype=bool)
        self._q = np.zeros((len(self._course.leaders), *shape[::-1]))
        self._nothing = SufficientStats(np.zeros(shape), np.zeros(shape), np.zeros(shape))
        self._knowledge: dict[int, Knowledge] = {}
        self._best: dict[tuple[int, int], Callable[[Posterior, Bools], Floats]] = {}
        self._states: dict[tuple[int, int], Floats] = {}
        """Each restricting mechanism's state in every run, by version of the design and stratum."""

    def run(self) -> Runs:
        for _ in self.steps():
            pass
        return self.runs()

    def steps(self) -> Iterator[tuple[Ints, Floats, Floats | None]]:
        """Treat the participants in turn, giving each group, its q, and the log π that q came from."""
        course, piece = self._course, max(CACHED_CELLS // self._cohort.runs, 1)
        decided: dict[int, tuple[Floats, Floats | None]] = {}
        for rows in np.arange(course.size)[:, None] if course.restricts else course.members:
            row, batch = int(rows[0]), course.batch[rows[0]]
            if not course.start <= row < course.enrolment:
                continue
            target, log_pi = decided.pop(batch) if batch in decided else self._decide(row)
            if self._stopped.all():
                return
            members = course.members[batch]
            if rows[-1] != members[-1]:
                decided[batch] = target, log_pi
            q = self._q_given(row, target)
            self._q[batch] += q * (len(rows) / len(members))
            for start in range(0, len(rows), piece):
                self._cohort.treat(rows[start : start + piece], q)
            if course.restricts:
                self._advance_mechanisms(row)
            yield rows, q, log_pi

    def _state(self, version: int, row: int) -> tuple[tuple[int, int], Floats]:
        compiled = self._course.designs[version]
        key = version, int(self._course.stratum[row]) * bool(compiled.stated.strata)
        if key not in self._states:
            self._states[key] = np.tile(
                compiled.mechanism.start(len(compiled.arms)), (self._cohort.runs, 1)
            )
        return key, self._states[key]

    def _q_given(self, row: int, target: Floats) -> Floats:
        version = int(self._course.cuts.version[row])
        mechanism = self._course.designs[version].mechanism
        return (
            mechanism.shares(target.T, self._state(version, row)[1]).T
            if mechanism.restricts
            else target
        )

    def _advance_mechanisms(self, row: int) -> None:
        for version, compiled in enumerate(self._course.designs):
            if compiled.mechanism.restricts:
                key, state = self._state(version, row)
                self._states[key] = compiled.mechanism.after(
                    state, self._cohort.arm[row].astype(np.int64)
                )

    def runs(self) -> Runs:
        dropped = np.where(self._stopped[:, None], self._dropped_at_stop, self._dropped)
        active = _or_else(self._course.cuts.active[self._size - 1], ~dropped)
        return Runs(self._cohort, self._q, self._size, active, self._stopped)

    def _decide(self, row: int) -> tuple[Floats, Floats | None]:
        """The target as (arms, runs), and log π if the rule wanted it."""
        course, cuts = self._course, self._course.cuts
        compiled, adaptive = course.designs[cuts.version[row]], cuts.adaptive[row]
        informed = course.looks[row] or (adaptive and compiled.rule.uses_outcomes)
        stats = self._stats(row) if informed else self._nothing
        log_pi = self._analyse(row, stats) if course.looks[row] else None
        active = eligible = self._active(row)
        if not course.open[row].all():
            eligible = _or_else(course.open[row], active)
            log_pi = log_pi if compiled.renormalises else None
        runs = self._cohort.runs
        inputs = RuleInputs(
            stats, active, eligible, np.full(runs, cuts.assigned[row]), np.full(runs, adaptive)
        )
        if log_pi is None and adaptive and compiled.rule.uses_pi:
            log_pi = self._log_pi(row, stats, compiled.span(inputs))
        return compiled.target(inputs, log_pi).T, log_pi

    def _active(self, row: int) -> Bools:
        return _or_else(self._course.cuts.active[row], ~self._dropped)

    def _stats(self, row: int) -> SufficientStats:
        cuts = self._course.cuts
        if (stratum := int(cuts.stratum[row])) not in self._knowledge:
            self._knowledge[stratum] = Knowledge(self._cohort, stratum)
        return self._knowledge[stratum].stats(int(cuts.participants[row]), int(cuts.cutoff[row]))

    def _log_pi(self, row: int, stats: SufficientStats, among: Bools) -> Floats:
        version, stratum = int(self._course.cuts.version[row]), self._course.cuts.stratum[row]
        compiled = self._course.designs[version]
        if (key := (version, int(stratum))) not in self._best:
            self._best[key] = compiled.model.running_log_p_best(compiled.pi_tolerance)
        return self._best[key](compiled.data(stats).posterior, among)

    def _analyse(self, row: int, stats: SufficientStats) -> Floats:
        """Drop arms and stop runs. Returns log π over the arms that are left."""
        version, active = int(self._course.cuts.version[row]), self._active(row)
        compiled = self._course.designs[version]
        standing = compiled.interim_decision(stats, active, self._log_pi(row, stats, active))
        self._dropped |= active & ~standing.active
        if (ending := standing.stopped & ~self._stopped).any():
            self._size[ending], self._dropped_at_stop[ending] = row, self._dropped[ending]
            self._stopped |= ending
        return standing.log_pi


def _or_else(arms: Bools, preferred: Bools) -> Bools:
    """The `arms` that are also `preferred` (runs, arms); all of them in a run that leaves none."""
    both = np.asfortranarray(arms & preferred)
    some = both.any(-1, keepdims=True)
    return both if some.all() else np.where(some, both, arms)
