"""A recorded trial as something to rerun: its course, and models fitted to its outcomes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trial_ledger.design import Design
from trial_ledger.errors import InputError
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.load import load
from trial_replay.models import SufficientStats, posterior_of
from trial_replay.numerics.arrays import Bools, Floats, Ints, any_arm
from trial_replay.posterior import StudentT
from trial_replay.replaying.engine import Replay
from trial_replay.rules import Policy
from trial_replay.simulation.cohort import FreshCohort, Truth
from trial_replay.simulation.course import Course, Reports
from trial_replay.simulation.tally import Tally

DEPARTURE = 0.05
"""A recorded q this far from the design's, beyond its rounding, is worth a warning."""
LEAST_PRECISION = 1e-100
"""Keeps a variance finite when it is drawn from a very vague prior."""


@dataclass(frozen=True)
class Model:
    """What the recorded outcomes say of the truth. Arrays are (strata, arms), or one column wide."""

    design: Design
    arms: list[str]
    """Whose priors apply: a single arm, if all share one mean."""
    stats: SufficientStats
    mean_phase: Floats
    drift: float = 0.0
    drift_sd: float = 0.0

    def truth(self, rng: np.random.Generator, runs: int, arms: int) -> Truth:
        """A draw from the final posterior for each run, with means dated back to the start."""
        means, sds = self._parameters(rng, runs)
        drift = self.drift + self.drift_sd * rng.standard_normal(runs)

        def by_run(values: Floats) -> Floats:
            shape = (len(self.mean_phase), arms, runs)
            return np.ascontiguousarray(np.broadcast_to(np.moveaxis(values, 0, -1), shape))

        means = by_run(means - drift[:, None, None] * self.mean_phase)
        return Truth(means, None if sds is None else by_run(sds), drift, np.zeros(runs, np.int64))

    def _parameters(self, rng: np.random.Generator, runs: int) -> tuple[Floats, Floats | None]:
        posterior, outcome = (
            posterior_of(self.design, self.arms, self.stats),
            self.design.outcome,
        )
        if not isinstance(posterior, StudentT):
            means = posterior.sample(rng, runs)
            return means, None if outcome.sd is None else np.full_like(means, outcome.sd)
        shape, half_df = (runs, *posterior.loc.shape), posterior.df / 2
        precision = np.maximum(rng.gamma(half_df, 1 / half_df, shape), LEAST_PRECISION)
        sd_of_mean = posterior.scale / np.sqrt(precision)
        listed = [arm if arm in self.design.arms else self.design.arms[0] for arm in self.arms]
        weight = self.stats.n + np.array([vars(outcome.prior_of(arm))["n"] for arm in listed])
        return posterior.loc + sd_of_mean * rng.standard_normal(shape), sd_of_mean * np.sqrt(weight)


@dataclass(frozen=True)
class Refitted:
    """Fresh participants on a recorded trial's timeline, under a fitted model."""

    course: Course
    model: Model
    unobserved: Bools

    def cohort(self, rng: np.random.Generator, runs: int) -> FreshCohort:
        truth = self.model.truth(rng, runs, len(self.course.arms))
        unobserved = np.broadcast_to(self.unobserved[:, None], (self.course.size, runs))
        return FreshCohort(self.course, rng, unobserved, truth)


class Facts:
    """The parts of a replay that reruns build on."""

    def __init__(self, replay: Replay) -> None:
        self.replay, self.trial = replay, replay.trial
        self.cuts: DataCuts = replay.cuts[: self.trial.size]
        self.arm: Ints = self.trial.decisions.arm
        self.stratum: Ints = np.unique(self.trial.decisions.stratum, return_inverse=True)[1]
        changes, latest = replay.history.changes, np.full(self.trial.size, np.nan)
        is_last = np.diff(changes.owner, append=self.trial.size) != 0
        latest[changes.owner[is_last]] = changes.new[is_last]
        self.unobserved: Bools = np.isnan(latest)
        filler = 0.0 if self.unobserved.all() else latest[~self.unobserved][0]
        self.outcome: Floats = np.where(self.unobserved, filler, latest)
        """As known now. Where `unobserved`, the value means nothing."""
        self.external = self.trial.design.outcome.model == "external"
        self.stopped = bool(self.trial.stops) or any(self.trial.updates.stopped)

    @cached_property
    def reports(self) -> Reports:
        changes = self.replay.history.changes
        values = np.column_stack([changes.old, changes.new])
        row, is_new = np.nonzero(~np.isnan(values))
        own = changes[row]
        return Reports(own.owner, own.stratum, own.known.end, values[row, is_new], 2.0 * is_new - 1)

    @cached_property
    def dropped(self) -> Bools:
        """The arms that each decision's design listed but the trial no longer offered."""
        return ~self.replay.timeline.not_dropped(self.cuts)

    @cached_property
    def closed(self) -> Bools:
        """The dropped arms that no stopping rule accounts for. They close in every rerun too."""
        rules = [policy.design.stopping for policy in self.trial.policies]
        by_rule = np.array([bool(each and each.inferiority) for each in rules])[self.cuts.version]
        first = self.dropped.argmax(0)
        return np.asarray(self.dropped & ~by_rule[first])

    def course(self, policies: list[Policy], cuts: DataCuts) -> Course:
        """The factual arrivals, delays, strata and eligibility, under any designs."""
        offered = np.array([policy.listed for policy in policies])[cuts.version] & ~self.closed
        open_arms = self.trial.decisions.open
        # Someone to whom no offered arm is open was assigned all the same.
        stranded = ~any_arm(offered & open_arms)
        open_arms = open_arms | (stranded[:, None] & (self.arm[:, None] == range(offered.shape[1])))
        cuts = replace(cuts, active=offered, eligible=offered & open_arms)
        return Course(policies, cuts, open_arms, self.stratum, self.reports, self.trial.size)

    @cached_property
    def own_course(self) -> Course:
        return self.course(self.trial.policies, self.cuts)

    def model(self, *, alike: bool = False, drifting: bool = False) -> Model:
        """With `alike`, all arms share one mean. With `drifting`, a linear trend is fitted too."""
        design, seen = self.own_course.last.design, ~self.unobserved
        arms = [self.trial.arms[self.own_course.reference]] if alike else self.trial.arms
        arm, stratum = self.arm[seen] * (not alike), self.stratum[seen]
        phase, outcome = self.own_course.phase[seen], self.outcome[seen]

        def stats_of(values: Floats, *, binary: bool) -> SufficientStats:
            tally = Tally(int(self.stratum.max()) + 1, len(arms), 1, binary=binary)
            if len(values):
                tally.add(arm[:, None], values[:, None], stratum)
            return tally.stats()[:, 0]

        stats = stats_of(outcome, binary=self.own_course.binary)
        mean_phase = stats_of(phase, binary=False).total / np.maximum(stats.n, 1)
        if not drifting or not len(outcome):
            return Model(design, arms, stats, mean_phase)
        # Least squares within arms and strata, under a prior as wide as one outcome's SD.
        time = phase - mean_phase[stratum, arm]
        information = float(time @ time) + 1
        drift, sd = float(time @ outcome) / information, float(outcome.std()) / information**0.5
        return Model(design, arms, stats, mean_phase, drift, sd)

    def caveats(self) -> list[str]:
        """Reruns follow the design, which the trial itself may not have done."""
        recorded, q = self.replay.record.q[: self.trial.size], self.replay.q
        departs = (np.abs(recorded.value - q) > DEPARTURE + recorded.rounding).any(-1)
        departs |= q[np.arange(self.trial.size), self.arm] == 0
        if not departs.any():
            return []
        return [
            f"At {departs.sum():,} decision(s) the record is far from the design's q, and "
            "simulated figures assume that the design was followed. See what audit says."
        ]


def read_facts(ledger: Path | str, as_of: int | None) -> Facts:
    trial = load(ledger, as_of=as_of)
    if not trial.size:
        raise InputError(f"{ledger}: nobody has been assigned yet")
    return Facts(Replay(trial))
