"""Kinds of fault in a mechanism, a list, a formula or updates by the calendar.

A trial counts only if the generator's own numbers show its fault.
"""

from dataclasses import replace
from functools import partial
from math import inf, log
from random import Random

from . import protocols, truth
from .blocks import Mechanism
from .faults import NO_FAULT, Fault
from .formulas import CONSTANTS, FORMULAS
from .honest_randomising import list_plan
from .mechanisms import INDEPENDENT, Entrant, in_force, log_chance, next_q, sequence_of
from .plans import Plan, write_to
from .protocols import any_plan, fixed_plan
from .randomised import make_lists, record_of, records_q, run, run_from, run_under
from .records import FAIL, NOT_PASS, Kind, Record
from .rules import Evidence
from .system import DAY, Look, tally
from .trials import Trial

OVERWHELMING = log(1e10)  # A log likelihood ratio.
PLAIN_GAP = 0.02  # Between a recorded q and the right one, with three places or more.


def _precise(rng: Random, plan: Plan) -> Plan:
    """The plan with exact π and enough places that the record pins its target down."""
    records = plan.design["records"]
    write_to(plan, *[rng.choice([3, 4, 6, None])] * 2)
    plan.style = "places"
    if plan.rule["rule"] == "fixed":
        plan.design["records"] = records
    return plan


def _is_shown(plan: Plan, used: Mechanism, entrants: list[Entrant]) -> bool:
    """Whether the arms, or a recorded q, tell the mechanism used from the design's."""
    designed = plan.design["mechanism"]
    ratio = log_chance(used, entrants, plan.size) - log_chance(designed, entrants, plan.size)
    if ratio > OVERWHELMING:
        return True
    if not records_q(plan) or designed["kind"] == "blocks":
        return False
    for index, each in enumerate(entrants):
        right = next_q(in_force(designed, each), each, entrants[:index], plan.size)
        if abs(right[each.arm] - each.q[each.arm]) > PLAIN_GAP:
            return True
    return False


def _run_instead(rng: Random, plan: Plan, used: Mechanism) -> Record | None:
    trial, entrants = run_under(rng, _precise(rng, plan), used)
    return record_of(trial, entrants) if _is_shown(plan, used, entrants) else None


def _forbidden_arm(rng: Random) -> Record | None:
    kind = rng.choice(["blocks", "blocks", "mass-weighted", "coin", "maximal", "minimisation"])
    plan = _precise(rng, protocols.maybe_divided(rng, any_plan(rng, kind)))
    trial, entrants = run_under(rng, plan)
    # Under adaptation, only the arm of someone with no outcome can change and leave the target be.
    choices = [
        (person, entrant, arm)
        for person, entrant in zip(trial.people, entrants, strict=True)
        for arm, q in entrant.q.items()
        if q == 0 and (plan.rule["rule"] == "fixed" or not person.reports)
    ]
    if not choices:
        return None
    person, entrant, arm = rng.choice(choices)
    # A system may also start afresh at an update that leaves the target as it was.
    updates = {
        id(decision.used)
        for decision, each in zip(trial.decisions, entrants, strict=True)
        if (each.stratum, each.period) == (entrant.stratum, entrant.period)
    }
    if len(updates) > 1 and plan.rule["rule"] != "fixed":
        return None
    person.arm = entrant.arm = arm
    forbidden = log_chance(plan.design["mechanism"], entrants, plan.size) == -inf
    return record_of(trial, entrants) if forbidden else None


def _ignored(target_recorded: bool, rng: Random) -> Record | None:
    plan = (any_plan if target_recorded else fixed_plan)(rng, rng.choice(protocols.KINDS))
    plan.records_target = True
    if not target_recorded:
        plan.recorded = "nothing"
    elif plan.recorded == "nothing":
        plan.recorded = "q"
    return _run_instead(rng, plan, INDEPENDENT)


def _wrong_key(key: str, kinds: list[str], rng: Random) -> Record | None:
    kind = rng.choice(kinds)
    plan = any_plan(rng, kind)
    designed, other = plan.design["mechanism"], protocols.random_mechanism(rng, plan, kind)
    if key not in designed or other.get(key, designed[key]) == designed[key]:
        return None
    return _run_instead(rng, plan, designed | {key: other[key]})


def _one_sequence(rng: Random) -> Record | None:
    plan = any_plan(rng, rng.choice(["blocks", "blocks", "mass-weighted", "coin"]))
    used = dict(plan.design["mechanism"])
    protocols.within_site(rng, plan)
    return _run_instead(rng, plan, used)


def _list_misread(slip: str, rng: Random) -> Record | None:
    plan = list_plan(rng)
    lists = make_lists(rng, plan)
    sequence = rng.choice(list(lists))
    entries, at = list(lists[sequence]), rng.randrange(1, plan.size // len(lists))
    match slip:
        case "skipped":
            entries.append(entries.pop(at))
        case "reused":
            entries.insert(at, entries[at - 1])
        case _:
            entries[at - 1], entries[at] = entries[at], entries[at - 1]
    trial, entrants = run_from(rng, plan, lists | {sequence: entries})
    taken = [e.arm for e in entrants if sequence_of(plan.design["mechanism"], e) == sequence]
    shown = taken != [entry.arm for entry in lists[sequence][: len(taken)]]
    return record_of(trial, entrants, lists) if shown else None


def _list_breaks_blocks(rng: Random) -> Record | None:
    plan = list_plan(rng, ("blocks",))
    plan.records_target = True
    lists = make_lists(rng, plan)
    entries = rng.choice(list(lists.values()))
    rng.choice(entries[: plan.size // len(lists)]).arm = rng.choice(plan.design["arms"])
    if log_chance(plan.design["mechanism"], entries, plan.size) > -inf:
        return None
    return record_of(*run_from(rng, plan, lists), lists)


def _follows_factor(rng: Random) -> Record | None:
    plan = any_plan(rng, "independent")
    plan.design["factors"], plan.records_target = list(protocols.LEVELS), True
    factor, share = rng.choice(plan.design["factors"]), rng.choice([0.5, 0.7, 0.9])
    favoured = dict(zip(protocols.LEVELS[factor], plan.design["arms"], strict=False))

    def assign(rng: Random, entrant: Entrant) -> Entrant:
        q = entrant.target
        if favourite := favoured.get(entrant.levels[factor]):
            q = {arm: (1 - share) * p + share * (arm == favourite) for arm, p in q.items()}
        return replace(entrant, q=q, arm=rng.choices(list(q), list(q.values()))[0])

    trial, entrants = run(rng, plan, assign)
    ratio = sum(log(e.q[e.arm] / e.target[e.arm]) if e.target[e.arm] else inf for e in entrants)
    return record_of(trial, entrants) if ratio > OVERWHELMING else None


def _wrong_constant(rng: Random) -> Record | None:
    plan = protocols.formula_plan(rng)
    plan.style, plan.records_target = "places", True
    key = rng.choice([key for key in ("weight", "control_weight") if key in plan.rule])
    form, constant = FORMULAS[plan.rule[key]]
    wrong = form.format(rng.choice([each for each in CONSTANTS if each != constant]))
    trial, entrants = run_under(rng, plan, None, Fault("slip", key, wrong))
    return record_of(trial, entrants) if truth.beyond_tolerance(trial) else None


def _update_missed(logged: bool, rng: Random) -> Record | None:
    plan = _precise(rng, protocols.calendar_plan(rng, logged))
    plan.records_target = True
    missed = rng.randint(2, 3)
    trial, entrants = run_under(rng, plan, None, Fault("missed-update", value=missed))
    due = trial.people[0].time + missed * plan.update_days * DAY
    if trial.people[-1].time < due + (plan.update_days + 1) * DAY:
        return None
    return record_of(trial, entrants) if logged or _shows_stale_q(trial, due) else None


def _shows_stale_q(trial: Trial, due: int) -> bool:
    """Whether a recorded q is plainly not the one that an update at this time would have given."""
    first, last = trial.assigned_by(due), trial.assigned_by(due + trial.plan.update_days * DAY)
    tallies = tally(trial.people, Look(due, first), "", trial.design, NO_FAULT)
    right = Evidence(tallies, first, tuple(trial.design["arms"]))
    decisions = [each for each in trial.decisions[first:last] if each.used]
    gaps = [truth.q_error(replace(each, right=right)) for each in decisions]
    return len(gaps) >= 10 and min(gaps) > PLAIN_GAP


FAULTY_RANDOMISING = {
    "a forbidden arm": Kind(_forbidden_arm, FAIL),
    "mechanism ignored, no q": Kind(partial(_ignored, False), NOT_PASS),
    "mechanism ignored, target recorded": Kind(partial(_ignored, True), NOT_PASS),
    "wrong block size": Kind(partial(_wrong_key, "sizes", ["blocks"]), NOT_PASS),
    "wrong p": Kind(partial(_wrong_key, "p", ["coin", "minimisation"]), NOT_PASS),
    "wrong tolerance": Kind(partial(_wrong_key, "tolerance", ["coin", "maximal"]), NOT_PASS),
    "wrong γ in dbcd": Kind(partial(_wrong_key, "gamma", ["dbcd"]), NOT_PASS),
    "one sequence for all sites": Kind(_one_sequence, NOT_PASS),
    **{
        f"list entry {slip}": Kind(partial(_list_misread, slip), FAIL)
        for slip in ("skipped", "reused", "exchanged")
    },
    "list breaks its blocks": Kind(_list_breaks_blocks, FAIL),
    "arm follows a factor": Kind(_follows_factor, NOT_PASS),
    "wrong constant in the formula": Kind(_wrong_constant, FAIL),
    "calendar update missed, with updates.csv": Kind(partial(_update_missed, True), FAIL),
    "calendar update missed, without updates.csv": Kind(partial(_update_missed, False), FAIL),
}
