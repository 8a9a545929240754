"""Random plans for trials with a mechanism, factors, a formula or updates by the calendar."""

from collections.abc import Callable
from random import Random

from .blocks import Mechanism
from .formulas import CONSTANTS, CONTROL_WEIGHTS, WEIGHTS
from .plans import ARMS, Plan, random_prior
from .rules import Design
from .writing import STYLES

LEVELS = {"site": ["01", "02", "03", "04"], "sex": ["F", "M"], "age": ["young", "middle", "old"]}
TWO_EQUAL_ARMS = ("coin", "wei", "maximal")
FOLLOW_A_TARGET = ("blocks", "mass-weighted", "dbcd", "erade")
KINDS = (*FOLLOW_A_TARGET, *TWO_EQUAL_ARMS, "minimisation")


def fixed_plan(rng: Random, kind: str) -> Plan:
    """A plan with a fixed target under this kind of mechanism."""
    plan = _bare_plan(rng, 2 if kind in TWO_EQUAL_ARMS else rng.choice([2, 2, 3, 4]))
    if kind not in TWO_EQUAL_ARMS and rng.random() < 0.4:
        plan.rule["start"] = {arm: rng.randint(1, 2) for arm in plan.means}
    if kind in ("dbcd", "erade"):
        plan.rule["burn_in"] = rng.choice([20, 40])
    restricts = kind not in ("independent", "dbcd", "erade")  # Only then can the arms alone pass.
    plan.recorded = rng.choice(["q", "q", "assigned q"] + ["nothing"] * 2 * restricts)
    if rng.random() < 0.15:
        plan.dates_only = plan.numbered = True
    _add_mechanism(rng, plan, kind)
    return plan


def adaptive_plan(rng: Random, kind: str) -> Plan:
    """A plan whose target follows the outcomes, under this kind of mechanism."""
    plan = _bare_plan(rng, rng.choice([2, 2, 3, 4]))
    plan.rule.update(rule=rng.choice(["power", "power", "information"]), gamma=rng.choice([0.5, 1]))
    plan.rule["burn_in"] = rng.choice([20, 24, 40])
    plan.rule.update(rng.choice([{}, {"epsilon": 0.2}, {"floor": 0.1}]))
    schedules = [40, 50, "recorded"] + ["continuous"] * 2 * (kind != "blocks")
    plan.design["updates"]["when"] = rng.choice(schedules)
    plan.update_days = max(2, round(plan.size / plan.per_day / rng.randint(4, 8)))
    plan.draws = rng.choice([None, None, 5000, 10_000])
    plan.design["records"]["draws"] = plan.draws or "exact"
    plan.recorded = rng.choice(["pi and q", "pi and q", "q", "assigned q"])
    log_updates(rng, plan, plan.when == "recorded" or (plan.when == 50 and rng.random() < 0.5))
    _add_mechanism(rng, plan, kind)
    return plan


def any_plan(rng: Random, kind: str) -> Plan:
    """A plan under this kind of mechanism, adaptive half of the time where that has a meaning."""
    adaptive = kind in (*FOLLOW_A_TARGET, "independent") and rng.random() < 0.5
    return (adaptive_plan if adaptive else fixed_plan)(rng, kind)


def formula_plan(rng: Random) -> Plan:
    """An adaptive plan whose weights are a formula."""
    plan = adaptive_plan(rng, rng.choice(["independent", "independent", "blocks"]))
    del plan.rule["gamma"]
    plan.rule.update(rule="formula", weight=rng.choice(list(WEIGHTS)).format(rng.choice(CONSTANTS)))
    if len(plan.means) > 2 and rng.random() < 0.4:
        form = rng.choice(list(CONTROL_WEIGHTS))
        plan.rule["control_weight"] = form.format(rng.choice(CONSTANTS))
    return plan


def calendar_plan(rng: Random, logged: bool) -> Plan:
    """An adaptive plan that is updated every so many days."""
    plan = adaptive_plan(rng, rng.choice(["independent", "independent", "blocks"]))
    plan.design["updates"]["when"] = f"{plan.update_days} days"
    log_updates(rng, plan, logged)
    if logged:
        del plan.rule["burn_in"]
        plan.turnaround = rng.choice([None, (0.2, 0.5)])
    return plan


def log_updates(rng: Random, plan: Plan, logged: bool) -> None:
    """Give the plan an updates.csv, or take it away."""
    plan.logs_updates = logged
    plan.own_columns = not logged or plan.recorded == "assigned q" or rng.random() < 0.6
    plan.names_update = logged and rng.random() < 0.5
    plan.logs_counts = logged and rng.random() < 0.5


def by_stratum(rng: Random, plan: Plan) -> None:
    """Give the plan strata, each with its own sequence."""
    plan.design["strata"] = ["mild", "moderate", "severe"][: rng.randint(2, 3)]


def within_site(_: Random, plan: Plan) -> None:
    """Give each site its own sequence."""
    plan.design["factors"] = sorted({"site", *plan.design.get("factors", [])})
    plan.design["mechanism"]["within"] = ["site"]


def maybe_divided(rng: Random, plan: Plan) -> Plan:
    """The plan, now and then with a sequence for each stratum or site."""
    kind = plan.design["mechanism"]["kind"]
    if kind != "maximal" and rng.random() < 0.2:
        by_stratum(rng, plan)
    if kind in ("blocks", "mass-weighted", "coin", "wei") and rng.random() < 0.2:
        within_site(rng, plan)
    return plan


def block_sizes(rng: Random, plan: Plan, count: int) -> list[int]:
    """So many sizes, in each of which the starting shares have whole places."""
    smallest = sum(plan.rule.get("start", dict.fromkeys(plan.means, 1)).values())
    return sorted(smallest * times for times in rng.sample([1, 2, 3, 4], count))


def random_mechanism(rng: Random, plan: Plan, kind: str) -> Mechanism:
    """A [mechanism] table of this kind that suits the plan."""
    keys: dict[str, Callable[[], Mechanism]] = {
        "independent": dict,
        "blocks": lambda: {"sizes": block_sizes(rng, plan, rng.choice([1, 1, 2, 3]))},
        "mass-weighted": lambda: {"alpha": rng.choice([2, 3, 4, 8])},
        "coin": lambda: rng.choice(
            [
                {"p": rng.choice([2 / 3, 0.75, 0.9])},
                {"p": rng.choice([0.5, 0.5, 2 / 3, 0.8]), "tolerance": rng.randint(2, 5)},
            ]
        ),
        "wei": lambda: {"balls": rng.randint(0, 3), "added": rng.randint(1, 3)},
        "maximal": lambda: {"tolerance": rng.randint(2, 5)},
        "minimisation": lambda: _minimisation(rng, plan.design["factors"]),
        "dbcd": lambda: {"gamma": rng.choice([0.5, 1, 2, 4])},
        "erade": lambda: {"alpha": rng.choice([0.4, 0.5, 0.7])},
    }
    return {"kind": kind} | keys[kind]()


def _minimisation(rng: Random, factors: list[str]) -> Mechanism:
    keys: Mechanism = {"imbalance": rng.choice(["range", "variance"])}
    keys["p"] = rng.choice([0.7, 0.8, 0.9, 1])
    if rng.random() < 0.5:
        names = factors + rng.choice([[], ["overall", "combination"]])
        keys["weights"] = {name: rng.choice([0.2, 0.5, 1, 2]) for name in names}
    return keys


def _add_mechanism(rng: Random, plan: Plan, kind: str) -> None:
    if kind == "minimisation" or rng.random() < 0.2:
        plan.design["factors"] = rng.sample(list(LEVELS), rng.randint(1, 3))
    plan.design["mechanism"] = random_mechanism(rng, plan, kind)
    plan.records_target = rng.random() < 0.35
    plan.block_columns = rng.random() < 0.5


def _bare_plan(rng: Random, arm_count: int) -> Plan:
    arms, size = list(ARMS[:arm_count]), 2 * rng.randint(50, 200)
    design: Design = {"trial": "SIMULATED", "arms": arms, "control": arms[0], "planned_size": size}
    design["outcome"] = {"model": "binary", "better": rng.choice(["higher", "higher", "lower"])}
    if rng.random() < 0.2:
        design["outcome"] |= {"model": "normal", "sd": 1, "prior": random_prior(rng, {"sd": 1})}
    design |= {"allocation": {"rule": "fixed"}, "updates": {"when": "continuous"}, "records": {}}
    plan = Plan(design, size, {arm: rng.uniform(0.35, 0.6) for arm in arms})
    plan.per_day, plan.delay = rng.choice([0.5, 1, 2]), rng.choice([0.1, 3, 10])
    plan.missing, plan.numbered = rng.choice([0, 0.05]), rng.random() < 0.4
    plan.style = rng.choice(["places"] * 6 + list(STYLES))
    digits = None if plan.style == "single" else rng.choice([2, 3, 4, 4, 6, None])
    plan.decimals = {"pi": digits, "q": digits}
    return plan
