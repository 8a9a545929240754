"""A recorded trial as something to rerun: its schedule, and models fitted to its outcomes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trial_ledger.errors import InputError
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.load import load
from trial_replay.models import Model, SufficientStats
from trial_replay.numerics.arrays import Bools, Floats, Ints, any_arm
from trial_replay.replaying.engine import Replay
from trial_replay.simulation.cohort import FreshCohort, TrueParameters
from trial_replay.simulation.running_sums import RunningSums
from trial_replay.simulation.schedule import Reports, TrialSchedule

DEPARTURE = 0.05
"""A recorded q this far from the design's, beyond its rounding, is worth a warning."""


@dataclass(frozen=True)
class FittedTrial:
    """A recorded trial's timeline, with a model fitted to its outcomes, from which to draw new runs."""

    schedule: TrialSchedule
    unobserved: Bools
    model: Model
    arms: list[str]
    """Whose priors apply: a single arm, if all share one mean."""
    stats: SufficientStats
    """Shaped (strata, arms), like `mean_phase`."""
    mean_phase: Floats
    drift: float = 0.0
    drift_sd: float = 0.0

    def cohort(self, rng: np.random.Generator, runs: int) -> FreshCohort:
        """Return new participants, each run with its own draw of true means from the final posterior."""
        means, sds = self.model.draw_truth(rng, runs, self.arms, self.stats)
        drift = self.drift + self.drift_sd * rng.standard_normal(runs)

        def by_run(values: Floats) -> Floats:
            shape = (len(self.mean_phase), len(self.schedule.arms), runs)
            return np.ascontiguousarray(np.broadcast_to(np.moveaxis(values, 0, -1), shape))

        means = by_run(means - drift[:, None, None] * self.mean_phase)
        sds = None if sds is None else by_run(sds)
        truth = TrueParameters(self.model, means, sds, drift, np.zeros(runs, np.int64))
        unobserved = np.broadcast_to(self.unobserved[:, None], (self.schedule.size, runs))
        return FreshCohort(self.schedule, rng, unobserved, truth)


class FactualTrial:
    """The trial as recorded in a ledger, in the form that reruns need."""

    def __init__(self, ledger: Path | str, as_of: int | None = None) -> None:
        if not (trial := load(ledger, as_of=as_of)).size:
            raise InputError(f"{ledger}: nobody has been assigned yet")
        self.replay = replay = Replay(trial)
        self.trial = replay.trial
        self.cuts: DataCuts = replay.cuts[: self.trial.size]
        self.arm: Ints = self.trial.decisions.arm
        self.q: Floats = replay.q_from_arms
        self.stratum: Ints = np.unique(self.trial.decisions.stratum, return_inverse=True)[1]
        changes, latest = replay.history.changes, np.full(self.trial.size, np.nan)
        is_last = np.diff(changes.owner, append=self.trial.size) != 0
        latest[changes.owner[is_last]] = changes.new[is_last]
        self.unobserved: Bools = np.isnan(latest)
        filler = 0.0 if self.unobserved.all() else latest[~self.unobserved][0]
        self.outcome: Floats = np.where(self.unobserved, filler, latest)
        """As known now. Where `unobserved`, the value means nothing."""
        self.external = not self.trial.model.has_posterior
        self.dropped: Bools = ~replay.timeline.not_dropped(self.cuts)
        """The arms that each decision's design listed but the trial no longer offered."""
        self.stopped = bool(self.trial.stops) or any(self.trial.updates.stopped)

    @cached_property
    def reports(self) -> Reports:
        """Each outcome's arrival, and its withdrawal when it was corrected."""
        changes = self.replay.history.changes
        values = np.column_stack([changes.old, changes.new])
        row, is_new = np.nonzero(~np.isnan(values))
        own = changes[row]
        return Reports(own.owner, own.stratum, own.known.end, values[row, is_new], 2.0 * is_new - 1)

    @cached_property
    def closed(self) -> Bools:
        """The dropped arms that no stopping rule accounts for. They close in every rerun too."""
        drops = [bool(each.stopping and each.stopping.that("drop")) for each in self.trial.designs]
        by_rule = np.array(drops)[self.cuts.version[self.dropped.argmax(0)]]
        return np.asarray(self.dropped & ~by_rule)

    def schedule_for(self, designs: list[CompiledDesign], cuts: DataCuts) -> TrialSchedule:
        """Return the factual arrivals, delays, strata and eligibility, under any designs."""
        offered = np.array([compiled.listed for compiled in designs])[cuts.version] & ~self.closed
        open_arms = self.trial.decisions.open
        # Someone to whom no offered arm is open was assigned all the same.
        stranded = ~any_arm(offered & open_arms)
        open_arms = open_arms | (stranded[:, None] & (self.arm[:, None] == range(offered.shape[1])))
        cuts = replace(cuts, active=offered, eligible=offered & open_arms)
        cuts = replace(cuts, adaptive=cuts.updated, given=None)  # These differ from run to run.
        people = self.stratum, list(self.trial.factors), self.trial.decisions.levels
        return TrialSchedule(designs, cuts, open_arms, *people, self.reports, self.trial.size)

    @cached_property
    def schedule(self) -> TrialSchedule:
        """The trial's schedule under its own designs."""
        return self.schedule_for(self.trial.designs, self.cuts)

    def fitted(self, *, alike: bool = False, drifting: bool = False) -> FittedTrial:
        """Return a fitted model: with `alike`, one mean for all arms; with `drifting`, a linear trend."""
        model, seen = self.trial.model, ~self.unobserved
        arms = [self.trial.arms[self.schedule.reference]] if alike else self.trial.arms
        arm, stratum = self.arm[seen] * (not alike), self.stratum[seen]
        phase, outcome = self.schedule.phase[seen], self.outcome[seen]
        sums = RunningSums(model, self.schedule.strata, len(arms), 1)
        if len(outcome):
            sums.add(arm[:, None], outcome[:, None], stratum)
        stats = sums.stats()[:, 0]
        phases = np.bincount(stratum * len(arms) + arm, phase, stats.n.size).reshape(stats.n.shape)
        mean_phase = phases / np.maximum(stats.n, 1)
        fitted = FittedTrial(self.schedule, self.unobserved, model, arms, stats, mean_phase)
        if not drifting or not len(outcome):
            return fitted
        # Least squares within arms and strata, under a prior as wide as one outcome's SD.
        time = phase - mean_phase[stratum, arm]
        information = float(time @ time) + 1
        drift, sd = float(time @ outcome) / information, float(outcome.std()) / information**0.5
        return replace(fitted, drift=drift, drift_sd=sd)

    def caveats(self) -> list[str]:
        """Return a warning if the trial departed from its design, which reruns follow."""
        recorded, q = self.replay.record.q[: self.trial.size], self.replay.q
        departs = (np.abs(recorded.value - q) > DEPARTURE + recorded.rounding).any(-1)
        departs &= ~self.replay.states.restricted  # There the record may hold the target.
        departs |= q[np.arange(self.trial.size), self.arm] == 0
        if not departs.any():
            return []
        return [
            f"At {departs.sum():,} decision(s) the record is far from the design's q, and "
            "simulated figures assume that the design was followed. See what audit says."
        ]
