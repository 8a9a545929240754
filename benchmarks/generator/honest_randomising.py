"""Kinds of honest trial with a mechanism, a list, a formula, kits or updates by the calendar."""

from collections.abc import Callable
from functools import partial
from random import Random

from . import protocols
from .plans import Plan
from .protocols import adaptive_plan, any_plan, block_sizes, fixed_plan, maybe_divided
from .randomised import make_lists, record_of, run_from, run_under
from .records import PASS, Kind, Record


def list_plan(
    rng: Random, kinds: tuple[str, ...] = ("blocks", "blocks", "coin", "independent")
) -> Plan:
    """A plan that a list made in advance can serve."""
    plan = maybe_divided(rng, fixed_plan(rng, rng.choice(kinds)))
    plan.recorded = rng.choice([plan.recorded, "nothing"])
    return plan


def _blocks(sizes: int, shown: bool | None, rng: Random) -> Plan:
    plan = fixed_plan(rng, "blocks")
    plan.design["mechanism"]["sizes"] = block_sizes(rng, plan, rng.randint(min(sizes, 2), sizes))
    if shown is not None:
        plan.block_columns = shown
    return plan


def _divided_blocks(divide: Callable[[Random, Plan], None], rng: Random) -> Plan:
    plan = any_plan(rng, "blocks")
    divide(rng, plan)
    return plan


def _changing_target(exact: bool, rng: Random) -> Plan:
    plan = adaptive_plan(rng, "blocks")
    plan.draws = None if exact else rng.choice([1000, 5000, 10_000])
    plan.design["records"]["draws"] = plan.draws or "exact"
    return plan


def _fractional(largest: bool, rng: Random) -> Plan:
    plan = any_plan(rng, "blocks")
    if plan.rule["rule"] == "fixed":
        plan.rule["start"] = {arm: rng.choice([1, 1, 1.5, 1.73]) for arm in plan.means}
    plan.design["mechanism"]["sizes"] = sorted(rng.sample([5, 7, 10, 11], rng.randint(1, 2)))
    if largest:
        plan.design["mechanism"]["rounding"] = "largest-remainder"
    return plan


def _of_kind(kind: str, rng: Random) -> Plan:
    return maybe_divided(rng, any_plan(rng, kind))


def _burn_in_mechanism(rng: Random) -> Plan:
    plan = adaptive_plan(rng, rng.choice(["independent", *protocols.FOLLOW_A_TARGET]))
    kind = rng.choice(["blocks", "blocks", "mass-weighted"])
    plan.design["mechanism"]["burn_in"] = protocols.random_mechanism(rng, plan, kind)
    return plan


def _factors(rng: Random) -> Plan:
    plan = any_plan(rng, "independent")
    plan.design["factors"] = list(protocols.LEVELS)
    return plan


def _kits(rng: Random) -> Plan:
    plan = any_plan(rng, rng.choice(["independent", "blocks", "mass-weighted"]))
    plan.kit_days, plan.numbered, plan.dates_only = rng.choice([0.5, 2, 5]), False, False
    return plan


def _outcomes_per_arm(rng: Random) -> Plan:
    plan = adaptive_plan(rng, rng.choice(["independent", "independent", "mass-weighted"]))
    plan.rule["burn_in"] = {"outcomes_per_arm": rng.choice([3, 8, 12])}
    plan.design["updates"]["when"] = rng.choice(["continuous", 10, 25])
    protocols.log_updates(rng, plan, False)
    return plan


def _honest(make_plan: Callable[[Random], Plan], rng: Random) -> Record | None:
    return record_of(*run_under(rng, make_plan(rng)))


def _from_list(rng: Random) -> Record | None:
    plan = list_plan(rng)
    lists = make_lists(rng, plan)
    return record_of(*run_from(rng, plan, lists), lists)


PLANS: dict[str, Callable[[Random], Plan]] = {
    "blocks of one size": partial(_blocks, 1, None),
    "blocks of random sizes": partial(_blocks, 3, True),
    "blocks of hidden sizes": partial(_blocks, 3, False),
    "blocks by stratum": partial(_divided_blocks, protocols.by_stratum),
    "blocks within a site": partial(_divided_blocks, protocols.within_site),
    "blocks, changing target, exact π": partial(_changing_target, True),
    "blocks, changing target, Monte Carlo π": partial(_changing_target, False),
    "fractional places, systematic": partial(_fractional, False),
    "fractional places, largest remainder": partial(_fractional, True),
    **{kind: partial(_of_kind, kind) for kind in protocols.KINDS if kind != "blocks"},
    "a burn-in mechanism": _burn_in_mechanism,
    "formula": protocols.formula_plan,
    "factors": _factors,
    "kits drawn ahead": _kits,
    "burn-in by outcomes per arm": _outcomes_per_arm,
    "calendar, with updates.csv": partial(protocols.calendar_plan, logged=True),
    "calendar, without updates.csv": partial(protocols.calendar_plan, logged=False),
}
# Every one is well recorded, and so should pass.
HONEST_RANDOMISING = {name: Kind(partial(_honest, plan), PASS) for name, plan in PLANS.items()} | {
    "a list": Kind(_from_list, PASS)
}
