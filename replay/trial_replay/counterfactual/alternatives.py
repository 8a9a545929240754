"""Another design, laid over the factual timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.design import Design
from trial_ledger.errors import InputError, shown
from trial_ledger.events import Opening
from trial_replay.counterfactual.shadow import Cast, cast
from trial_replay.history.data_cuts import DataCuts, Timeline
from trial_replay.history.trial import NONE, Trial
from trial_replay.simulation.course import Course
from trial_replay.simulation.factual import Facts
from trial_replay.simulation.variants import (
    Changes,
    DesignSource,
    changed,
    label,
    named_designs,
    sweep,
)


@dataclass(frozen=True, eq=False)
class Other:
    """`designs` has one for the whole trial; or, with no file, one for each of the trial's."""

    name: str
    designs: list[Design]
    course: Course
    shadow: Cast


def other_designs(
    facts: Facts,
    designs: DesignSource | Sequence[DesignSource],
    changes: Changes | None,
    from_decision: int,
) -> list[Other]:
    if not 1 <= from_decision <= facts.trial.size:
        raise InputError(f"decision {from_decision}: this trial has 1 to {facts.trial.size:,}")
    others = []
    for name, versions in _variants(facts.trial, designs, changes):
        course = course_under(facts, versions, from_decision - 1)
        others.append(Other(name, versions, course, cast(facts, course)))
    return others


def _variants(
    trial: Trial, designs: DesignSource | Sequence[DesignSource], changes: Changes | None
) -> list[tuple[str, list[Design]]]:
    bases = [(name, [design]) for name, design in named_designs(designs)]
    bases = bases or [("", [version.design for version in trial.versions])]
    settings = list(sweep(changes, len(bases)))
    found = []
    for base, versions in bases:
        for each in settings:
            name = label(base, each) or "unchanged"
            found.append((name, [changed(design, each, name) for design in versions]))
    for name, versions in found:
        for design in versions:
            if problem := _problem(design, trial):
                raise InputError(f"{name}: {problem}")
    return found


def _problem(design: Design, trial: Trial) -> str | None:
    model = trial.design.outcome.model
    if design.outcome.model != model:
        return f"outcome.model = {design.outcome.model!r}: the trial's is {model!r}"
    if unknown := [arm for arm in design.arms if arm not in trial.arms]:
        return f"arms = {shown(design.arms)}: the trial has no data on {unknown[0]!r}"
    own = [version.design for version in trial.versions]
    if design.strata and all(set(design.strata) != set(each.strata) for each in own):
        return f"strata = {shown(design.strata)}: the trial's are {shown(trial.strata)}"
    was_recorded = any(each.updates.when == "recorded" for each in own)
    if design.updates.when == "recorded" and not (was_recorded or len(trial.updates.name)):
        return "updates.when = 'recorded': the trial has no recorded updates"
    return None


def course_under(facts: Facts, designs: list[Design], first: int) -> Course:
    """The trial's own designs before decision `first`, and these from there on."""
    other = _under(facts.trial, designs)
    cuts = Timeline(other).of_decisions()
    cuts = replace(cuts, version=cuts.version + len(facts.trial.versions))
    cuts = DataCuts.joined([facts.cuts[:first], cuts[first:]])
    course = facts.course([*facts.trial.designs, *other.designs], cuts)
    planned = course.last.stated.planned_size
    if planned is None or planned == facts.own_course.last.stated.planned_size:
        return course
    return replace(course, enrolment=int(np.clip(planned, first, course.size)))


def _under(trial: Trial, designs: list[Design]) -> Trial:
    """Recorded updates stand for as long as the schedule does."""
    schedules = [version.design.updates for version in trial.versions]
    other = replace(
        trial,
        versions=[Opening(design=design) for design in designs],
        version_from=trial.version_from[: len(designs)],
    )
    if any(each.updates in schedules or each.updates.when == "recorded" for each in designs):
        return other
    decisions = replace(trial.decisions, update=np.full(trial.size, NONE))
    return replace(other, updates=trial.updates[:0], decisions=decisions)
