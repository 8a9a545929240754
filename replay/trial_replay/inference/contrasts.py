"""`estimate`: each contrast by several methods, and how each method does under this design."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from trial_ledger.errors import InputError
from trial_replay.inference.rerandomisation import p_value, rerandomise, statistics
from trial_replay.inference.result import (
    ArmEstimate,
    ArmSummary,
    Coverage,
    EstimatedContrast,
    Estimates,
    Interval,
)
from trial_replay.numerics.arrays import Floats
from trial_replay.simulation.estimators import Estimate, Fit, Sample, fit
from trial_replay.simulation.factual import Facts, Refitted, read_facts
from trial_replay.simulation.figures import figure
from trial_replay.simulation.measures import infer
from trial_replay.simulation.performance import Analysis
from trial_replay.simulation.result import METHOD_NAMES, Figure, Method
from trial_replay.simulation.workers import Effort, Job, run_jobs, seconds_a_run, side_reps

USUAL_REPS = 1000
PASSES = 4
"""Coverage under three models, and the test."""


def estimate(
    ledger: Path | str,
    *,
    as_of: int | None = None,
    alpha: float = 0.05,
    reps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Estimates:
    """Each arm against the control, or else the first arm, from the outcomes as known now."""
    effort, facts = Effort(reps, seed, workers, scheduler), read_facts(ledger, as_of)
    if facts.unobserved.all():
        raise InputError(f"{ledger}: there are no outcomes yet")
    course, sample = facts.own_course, recorded_sample(facts)
    methods = [each for each in METHOD_NAMES if course.is_batched or "batched" not in each]
    analysis = Analysis.of(methods, alpha)
    fits = {method: fit(sample, method) for method in methods}
    reps, notes = effort.reps_for(PASSES * seconds_a_run(course, methods), USUAL_REPS)
    checks = None if facts.external else _Checks(facts, sample, analysis, reps, effort)
    contrasts = [
        EstimatedContrast(
            arm=name,
            against=course.arms[course.reference],
            intervals=[
                _interval(method, each.contrasts, arm, analysis, checks)
                for method, each in fits.items()
            ],
            rerandomisation_p=checks and checks.p_value(arm),
        )
        for arm, name in enumerate(course.arms)
        if arm != course.reference
    ]
    return Estimates(
        trial=facts.trial.design.trial,
        better=facts.trial.design.outcome.better,
        alpha=alpha,
        reps=reps if checks else 0,
        seed=seed,
        arms={name: _arm(facts, fits, arm) for arm, name in enumerate(course.arms)},
        contrasts=contrasts,
        notes=[*notes * bool(checks), *_notes(facts, sample)],
    )


def recorded_sample(facts: Facts) -> Sample:
    course = facts.own_course
    return Sample(
        arm=np.where(facts.unobserved, len(course.arms), facts.arm)[:, None],
        outcome=facts.outcome[:, None],
        q=_q_used(facts)[:, :, None],
        q_row=np.arange(course.size),
        batch=course.batch,
        stratum=course.stratum,
        eligible=course.cuts.eligible,
        reference=course.reference,
        model=course.last.model,
    )


def _q_used(facts: Facts) -> Floats:
    """The recorded q where it is whole and usable, else the recomputed q, else zeros."""
    recorded = facts.replay.record.q.value[: facts.trial.size]
    whole = ~(np.isnan(recorded) & facts.cuts.eligible).any(-1)
    usable = whole & (recorded[np.arange(len(recorded)), facts.arm] > 0)
    return np.nan_to_num(np.where(usable[:, None], recorded, facts.replay.q)).clip(0, 1)


class _Checks:
    """Fresh runs for the coverage of each interval, and re-randomised ones for the test."""

    def __init__(
        self, facts: Facts, sample: Sample, analysis: Analysis, reps: int, effort: Effort
    ) -> None:
        course, unobserved = facts.own_course, facts.unobserved
        models = (facts.model(), facts.model(alike=True), facts.model(alike=True, drifting=True))
        self._methods = methods = analysis.methods
        fresh = [
            Job(
                partial(infer, Refitted(course, model, unobserved), methods),
                course,
                runs,
                0,
                methods,
            )
            for model, runs in zip(models, (reps, side_reps(reps), side_reps(reps)), strict=True)
        ]
        test = Job(partial(rerandomise, course, facts.outcome, unobserved), course, reps, stream=1)
        finished = run_jobs([*fresh, test], effort)
        self._covers = [analysis.covers(finished[job]) for job in fresh]
        self._observed, self._rerun = statistics(sample).distance[0], finished[test].distance

    def coverage(self, method: Method, arm: int) -> Coverage:
        index = self._methods.index(method)
        fitted, alike, drifting = (figure(each[:, index, arm]) for each in self._covers)
        return Coverage(fitted=fitted, no_difference=alike, drift=drifting)

    def p_value(self, arm: int) -> Figure:
        return p_value(self._observed[arm], self._rerun[:, arm])


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _interval(
    method: Method, found: Estimate, arm: int, analysis: Analysis, checks: _Checks | None
) -> Interval:
    value, se = float(found.value[0, arm]), float(found.se[0, arm])
    return Interval(
        method=method,
        estimate=_finite(value),
        se=_finite(se),
        z=_finite(value / se) if se else None,
        low=_finite(value - analysis.z * se),
        high=_finite(value + analysis.z * se),
        coverage=checks and checks.coverage(method, arm),
    )


def _arm(facts: Facts, fits: dict[Method, Fit], arm: int) -> ArmSummary:
    return ArmSummary(
        assigned=int((facts.arm == arm).sum()),
        outcomes=int(((facts.arm == arm) & ~facts.unobserved).sum()),
        means={
            method: ArmEstimate(
                estimate=_finite(each.means.value[0, arm]), se=_finite(each.means.se[0, arm])
            )
            for method, each in fits.items()
            if each.means
        },
    )


def _notes(facts: Facts, sample: Sample) -> Iterable[str]:
    if facts.external:
        yield "The model is external and cannot be rerun, so no interval's coverage is known."
    else:
        yield from facts.caveats()
        if facts.stopped or (facts.trial.design.planned_size or 0) > facts.trial.size:
            yield f"Simulated runs end where the data do, at participant {facts.trial.size:,}."
    if pending := int(facts.unobserved.sum()):
        yield f"{pending:,} participant(s) with no outcome are left out, as if missing at random."
    own_q = sample.q[sample.q_row, facts.arm, 0]
    if impossible := int(((own_q == 0) & ~facts.unobserved).sum()):
        yield f"AIPW leaves out {impossible:,} outcome(s) on an arm whose q was 0 or unknown."
    if facts.stratum.any():
        yield "The naive contrast pools the strata. The other methods compare within them."
    if not sample.eligible.all():
        yield (
            "Not every arm was open to everyone. The naive contrast ignores that; the other "
            "methods compare those who could have had either arm."
        )
