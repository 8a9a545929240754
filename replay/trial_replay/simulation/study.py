"""`simulate`: designs under scenarios, each beside its balanced twin."""

from collections.abc import Sequence
from pathlib import Path

from trial_ledger.design import Design
from trial_ledger.errors import InputError
from trial_replay.simulation.course import balanced
from trial_replay.simulation.figures import figure
from trial_replay.simulation.performance import Analysis, Assessment
from trial_replay.simulation.result import ScenarioRuns, SimulatedDesign, Simulation
from trial_replay.simulation.saving import check_unused, save_trial
from trial_replay.simulation.scenario import (
    Planned,
    Scenario,
    check_simulable,
    read_scenario,
    scenario_problem,
)
from trial_replay.simulation.variants import (
    Changes,
    DesignSource,
    changed,
    label,
    named_designs,
    sweep,
)
from trial_replay.simulation.workers import Effort, Finished, run_jobs, seconds_a_run

USUAL_REPS = 2000
PASSES = 2
"""Roughly how many times the main runs are repeated by those that stand beside them."""

ScenarioSource = Scenario | Path | str


def simulate(
    scenario: ScenarioSource,
    designs: DesignSource | Sequence[DesignSource],
    *,
    changes: Changes | None = None,
    also: Sequence[ScenarioSource] = (),
    methods: Sequence[str] = ("naive",),
    alpha: float = 0.05,
    save: Path | str | None = None,
    reps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Simulation:
    """Run each design, with each combination of `changes`, under `scenario` and those in `also`.

    `save` names a new ledger for one trial of the first design under the first scenario.
    """
    effort, analysis = Effort(reps, seed, workers, scheduler), Analysis.of(methods, alpha)
    variants = _variants(designs, changes)
    scenarios = [_checked(each, index, variants) for index, each in enumerate([scenario, *also])]
    if save is not None:
        check_unused(Path(save))
    plans = [Planned(design, scenarios[0][1]) for _, design in variants]
    slowest = max(seconds_a_run(plan.course, analysis.methods) for plan in plans)
    reps, notes = effort.reps_for(PASSES * slowest, USUAL_REPS)
    studies = [_Study(name, each, variants, analysis, reps) for name, each in scenarios]
    assessments = [each for study in studies for each in study.assessments.values()]
    finished = run_jobs([job for each in assessments for job in each.jobs], effort)
    if save is not None:
        save_trial(Path(save), plans[0], seed)
    if len({design.planned_size for _, design in variants}) > 1:
        notes.append("The designs differ in planned_size, so their totals are not comparable.")
    first, *others = (study.result(finished) for study in studies)
    return Simulation(
        scenario=first.scenario,
        reps=reps,
        seed=seed,
        alpha=alpha,
        designs=first.designs,
        also=others,
        saved=None if save is None else str(save),
        notes=notes,
    )


def _variants(
    designs: DesignSource | Sequence[DesignSource], changes: Changes | None
) -> list[tuple[str, Design]]:
    named = named_designs(designs)
    settings = list(sweep(changes, len(named)))
    variants = [
        (label(name, each), changed(design, each, label(name, each)))
        for name, design in named
        for each in settings
    ]
    for name, design in variants:
        check_simulable(design, name)
    return variants


def _checked(
    source: ScenarioSource, index: int, variants: list[tuple[str, Design]]
) -> tuple[str, Scenario]:
    if isinstance(source, Scenario):
        name, scenario = f"scenario {index + 1}", source
    else:
        name, scenario = str(source), read_scenario(source)
    arms = {arm for _, design in variants for arm in design.arms}
    for state in scenario.states:
        for key, table in (("means", state.means), ("sds", state.sds or {})):
            if unknown := [arm for arm in table if arm not in arms]:
                problem = f"unknown arm; the arms are {sorted(arms)}"
                raise InputError(f"{name}: {key}.{unknown[0]} = {table[unknown[0]]}: {problem}")
    for design_name, design in variants:
        if mismatch := scenario_problem(scenario, design):
            raise InputError(f"{name}: {mismatch} (with design {design_name})")
    return name, scenario


def _key(design: Design) -> str:
    """Alike for designs that run alike, so that a shared balanced twin is run once."""
    return design.model_dump_json(exclude={"trial", "records"})


class _Study:
    """One scenario's runs."""

    def __init__(
        self,
        name: str,
        scenario: Scenario,
        variants: list[tuple[str, Design]],
        analysis: Analysis,
        reps: int,
    ) -> None:
        self._name, self._scenario, self._variants = name, scenario, variants
        designs = {
            _key(each): each for _, design in variants for each in (design, balanced(design))
        }
        self.assessments: dict[str, Assessment] = {}
        for key, design in designs.items():
            null = Planned(design, scenario.without_difference(design.control or design.arms[0]))
            self.assessments[key] = Assessment(Planned(design, scenario), null, analysis, reps)

    def result(self, finished: Finished) -> ScenarioRuns:
        designs = [self._simulated(name, design, finished) for name, design in self._variants]
        return ScenarioRuns(scenario=self._name, designs=designs)

    def _simulated(self, name: str, design: Design, finished: Finished) -> SimulatedDesign:
        own, twin = (self.assessments[_key(each)] for each in (design, balanced(design)))
        change = finished[own.fresh].expected_total - finished[twin.fresh].expected_total
        states = len(self._scenario.latent)
        return SimulatedDesign(
            **dict(own.performance(finished, states)),
            name=name,
            better=design.outcome.better,
            balanced=twin.performance(finished, states),
            change_from_balanced=figure(change),
        )
