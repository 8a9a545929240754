"""A scenario: the truth that designs are simulated under, as its TOML file states it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from trial_ledger.design import MAX_STRATA, Design, Location, Scale, Share
from trial_ledger.documents import Strict, read_toml, validated
from trial_ledger.errors import InputError, shown
from trial_replay.designs import compile_design
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.simulation.cohort import FreshCohort, Truth
from trial_replay.simulation.course import Course, planned_course
from trial_replay.simulation.running_sums import Codes

MAX_PLANNED_SIZE = 1_000_000
MAX_LATENT_STATES = 1000
PROBABILITY_SLACK = 1e-6


class LatentState(Strict):
    probability: Share
    means: dict[str, Location]
    sds: dict[str, Scale] | None = None


class Scenario(Strict):
    means: dict[str, Location] | None = None
    sds: dict[str, Scale] | None = None
    drift: Location = 0.0
    strata: Annotated[
        dict[str, Annotated[float, Field(ge=0, le=1e50)]], Field(max_length=MAX_STRATA)
    ] = {}
    missing: Share = 0.0
    latent: Annotated[list[LatentState], Field(max_length=MAX_LATENT_STATES)] = []

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.means is None) != bool(self.latent):
            raise ValueError("give either `means` or [[latent]] states")
        total = sum(state.probability for state in self.states)
        if abs(total - 1) > PROBABILITY_SLACK:
            raise ValueError(f"latent.probability sums to {total:.7g}, not 1")
        if self.strata and not sum(self.strata.values()):
            raise ValueError(f"strata = {shown(self.strata)}: all shares are zero")
        return self

    @property
    def states(self) -> list[LatentState]:
        """The latent states, or the only one, each with its sds."""
        states = self.latent or [LatentState(probability=1, means=self.means or {})]
        return [each.model_copy(update={"sds": each.sds or self.sds}) for each in states]

    def without_difference(self, reference: str) -> "Scenario":
        """Every arm gets the reference's mean. Drift, spread and missing outcomes stay."""
        states = [
            each.model_copy(update={"means": dict.fromkeys(each.means, each.means[reference])})
            for each in self.states
        ]
        return self.model_copy(update={"means": None, "latent": states})


def read_scenario(path: Path | str) -> Scenario:
    return validated(Scenario, read_toml(Path(path)), path)


def check_simulable(design: Design, name: str) -> None:
    compiled = compile_design(design, name)
    if not compiled.model.has_posterior:
        raise InputError(
            f"{name}: outcome.model = {design.outcome.model!r}: its π cannot be simulated"
        )
    if compiled.schedule.is_by_hand:
        raise InputError(f"{name}: updates.when = 'recorded': a simulation needs a schedule")
    if design.planned_size is None:
        raise InputError(f"{name}: planned_size is required to simulate")
    if design.planned_size > MAX_PLANNED_SIZE:
        limit = f"the limit for a simulation is {MAX_PLANNED_SIZE:,}"
        raise InputError(f"{name}: planned_size = {design.planned_size}: {limit}")


def scenario_problem(scenario: Scenario, design: Design) -> str | None:
    """Why this design cannot run under this scenario, if it cannot."""
    if design.strata and set(scenario.strata) != set(design.strata):
        return f"strata = {shown(scenario.strata)}: give a share for each of {shown(design.strata)}"
    for index, state in enumerate(scenario.states):
        if problem := _state_problem(state, scenario.drift, design):
            return f"latent.{index}.{problem}" if scenario.latent else problem
    return None


def _state_problem(state: LatentState, drift: float, design: Design) -> str | None:
    if absent := [arm for arm in design.arms if arm not in state.means]:
        return f"means = {shown(state.means)}: arm {absent[0]!r} has none"
    model = CompiledDesign(design).model
    if absent := [arm for arm in design.arms if model.takes_sds and arm not in (state.sds or ())]:
        return f"sds = {shown(state.sds or {})}: arm {absent[0]!r} has none"
    if state.sds and not model.takes_sds:
        return f"sds = {shown(state.sds)}: not for {design.outcome.model} outcomes"
    for arm in design.arms:
        if problem := model.mean_problem(state.means[arm], drift):
            return f"means.{arm} = {state.means[arm]}: {problem}"
    return None


class _ScenarioCohort(FreshCohort):
    """A planned course reports every outcome, so those never observed are hidden run by run."""

    def reported(self, owner: Ints, value: Floats) -> tuple[Codes, Floats]:
        arm, outcome = super().reported(owner, value)
        return np.where(self.unobserved[owner], len(self.course.arms), arm), outcome


@dataclass(frozen=True)
class Planned:
    """A design under a scenario."""

    design: Design
    scenario: Scenario

    @cached_property
    def course(self) -> Course:
        """With strata, one example of the order in which they come."""
        return self._course(np.random.default_rng(0))

    def _course(self, rng: np.random.Generator) -> Course:
        assert self.design.planned_size
        shares = np.array([self.scenario.strata[name] for name in self.design.strata] or [1.0])
        stratum = rng.choice(len(shares), self.design.planned_size, p=shares / shares.sum())
        return planned_course(CompiledDesign(self.design), stratum)

    def cohort(self, rng: np.random.Generator, runs: int) -> FreshCohort:
        """Runs that advance together share one random order of strata."""
        course = self._course(rng) if self.design.strata else self.course
        truth, shape = self._truth(rng, runs, int(course.stratum.max()) + 1), (course.size, runs)
        if missing := self.scenario.missing:
            return _ScenarioCohort(course, rng, rng.random(shape) < missing, truth)
        return FreshCohort(course, rng, np.zeros(shape, dtype=bool), truth)

    def _truth(self, rng: np.random.Generator, runs: int, strata: int) -> Truth:
        states, arms = self.scenario.states, self.design.arms
        chance = np.array([state.probability for state in states])
        latent = rng.choice(len(states), runs, p=chance / chance.sum())

        def by_run(tables: list[dict[str, float]]) -> Floats:
            values = np.array([[table[arm] for table in tables] for arm in arms], dtype=float)
            return np.tile(values[:, latent], (strata, 1, 1))

        model = self.course.last.model
        sds = by_run([state.sds or {} for state in states]) if model.takes_sds else None
        means = by_run([state.means for state in states])
        return Truth(model, means, sds, np.full(runs, float(self.scenario.drift)), latent)
