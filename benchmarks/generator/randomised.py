"""Running a plan under its mechanism or from a list, and writing what those add to the record."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from random import Random

from . import truth
from .blocks import Mechanism
from .faults import Fault
from .files import Row, exports
from .habits import is_honest
from .mechanisms import Entrant, Randomiser, sequence_of
from .plans import Plan
from .protocols import LEVELS
from .records import Record
from .rules import start
from .trials import Decision, Trial

Lists = dict[tuple[str, ...], list[Entrant]]  # By sequence.
Assign = Callable[[Random, Entrant], Entrant]


def run(rng: Random, plan: Plan, assign: Assign, *faults: Fault) -> tuple[Trial, list[Entrant]]:
    """The trial whose arms `assign` gives, and its participants as the mechanism saw them."""
    entrants: list[Entrant] = []

    def choose(rng: Random, decision: Decision) -> str:
        levels = {factor: rng.choice(LEVELS[factor]) for factor in plan.design.get("factors", [])}
        entrant = Entrant(decision.stratum, levels, decision.q, decision.in_burn_in)
        entrants.append(assign(rng, entrant))
        return entrants[-1].arm

    return Trial(plan, rng, *faults, choose=choose), entrants


def run_under(
    rng: Random, plan: Plan, mechanism: Mechanism | None = None, *faults: Fault
) -> tuple[Trial, list[Entrant]]:
    """The same, under the design's mechanism unless another is given."""
    return run(
        rng, plan, Randomiser(mechanism or plan.design["mechanism"], plan.size).assign, *faults
    )


def make_lists(rng: Random, plan: Plan) -> Lists:
    """A list for each sequence, with entries to spare."""
    design, mechanism = plan.design, plan.design["mechanism"]
    within, target = mechanism.get("within", []), start(design, tuple(design["arms"]))
    sequences = list(product(design.get("strata", [""]), *(LEVELS[each] for each in within)))
    length = min(plan.size, 2 * plan.size // len(sequences) + 40)
    lists = {}
    for stratum, *levels in sequences:
        randomiser = Randomiser(mechanism, plan.size)
        for _ in range(length):
            randomiser.assign(rng, Entrant(stratum, dict(zip(within, levels, strict=True)), target))
        lists[stratum, *levels] = randomiser.entrants
    return lists


def run_from(rng: Random, plan: Plan, lists: Lists) -> tuple[Trial, list[Entrant]]:
    """The trial in which each participant takes the next entry of their list."""
    unused = {sequence: iter(entries) for sequence, entries in lists.items()}

    def assign(_: Random, entrant: Entrant) -> Entrant:
        entry = next(unused[sequence_of(plan.design["mechanism"], entrant)])
        return replace(entry, levels=entrant.levels)

    return run(rng, plan, assign)


def record_of(trial: Trial, entrants: list[Entrant], lists: Lists | None = None) -> Record | None:
    """The trial's record; None if it never adapted, or its way of writing gave a q under 0."""
    plan = trial.plan
    if plan.rule["rule"] != "fixed" and not truth.well_recorded(trial):
        return None
    if records_q(plan):
        pairs = zip(trial.decisions, entrants, strict=True)
        trial.decisions = [replace(decision, q=entrant.q) for decision, entrant in pairs]
    [folder] = exports(trial)
    rows = folder.tables["assignments"]
    for row, entrant in zip(rows, entrants, strict=True):
        row |= entrant.levels | ({} if lists else _block_cells(plan, entrant))
    if plan.kit_days:
        rows.sort(key=lambda row: row["assigned_at"])
    if lists:
        folder.tables["list"] = [
            {"position": position, "arm": entry.arm}
            | ({"stratum": entry.stratum} if entry.stratum else {})
            | entry.levels
            | _block_cells(plan, entry)
            for entries in lists.values()
            for position, entry in enumerate(entries, 1)
        ]
    return Record(trial, [folder]) if is_honest(trial) else None


def records_q(plan: Plan) -> bool:
    """Whether the assignments hold the mechanism's q, and not the target or nothing."""
    return plan.recorded != "nothing" and plan.own_columns and not plan.records_target


def _block_cells(plan: Plan, entrant: Entrant) -> Row:
    shown = plan.block_columns and entrant.block
    return {"block": entrant.block, "block_size": entrant.block_size} if shown else {}
