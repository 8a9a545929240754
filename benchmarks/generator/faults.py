"""What can go wrong in a randomisation system, in the forms that it naturally takes."""

from dataclasses import dataclass
from random import Random
from typing import Any

from .plans import Plan, random_prior

CAUSES = (
    "look-ahead",
    "stale-data",
    "flipped-outcome",
    "swapped-arms",
    "wrong-prior",
    "wrong-gamma",
    "wrong-epsilon",
    "pending-as-failure",
    "pooled-strata",
    "correction-ignored",
    "superseded-update",
    "double-counted",
)


@dataclass(frozen=True)
class Fault:
    cause: str
    variant: str = ""
    value: Any = None
    span: range = range(10**9)  # The numbers of participants assigned while it lasts.


NO_FAULT = Fault("")


def random_fault(rng: Random, plan: Plan, cause: str) -> Fault | None:
    """A fault of this cause, over all or part of the trial; None if the plan leaves no room."""
    variants = _variants(rng, plan, cause)
    if not variants:
        return None
    variant = rng.choice(list(variants))
    if rng.random() < 0.5 and variant != "frozen":
        return Fault(cause, variant, variants[variant])
    first = rng.randint(plan.size // 5, plan.size * 3 // 5)
    last = rng.choice([plan.size, first + rng.randint(plan.size // 8, plan.size * 2 // 5)])
    return Fault(cause, variant, variants[variant], range(first, last))


def _variants(rng: Random, plan: Plan, cause: str) -> dict[str, Any]:
    design = plan.design
    outcome, rule, updates = design["outcome"], design["allocation"], design["updates"]
    days = rng.choice([2, 5, 8, 14, 30])
    pair = tuple(rng.sample((plan.amended or design)["arms"][: len(design["arms"])], 2))
    match cause:
        case "wrong-gamma" if "gamma" in rule:
            others = [g for g in (0.25, 0.5, 0.8, 1, 1.5, 2, "n/2N") if g != rule["gamma"]]
            raw = rule["rule"] == "power" and rule["gamma"] != 1
            return {"value": rng.choice(others)} | ({"pi as q": None} if raw else {})
        case "wrong-epsilon":
            others = [e for e in (0, 0, 0.05, 0.1, 0.15, 0.25) if e != rule.get("epsilon", 0)]
            return {"value": rng.choice(others)}
        case "superseded-update" if updates["when"] != "continuous":
            traceable = plan.own_columns or plan.names_update
            return {"one behind": None, "frozen": None} if traceable else {}
        case _ if outcome["model"] == "external":
            return {}
        case "look-ahead":
            early = {"all pending": None, "days early": days}
            return early | ({"lag ignored": None} if "lag" in updates else {})
        case "stale-data":
            return {"days": days, "participants": rng.choice([3, 10, 25]), "frozen": None}
        case "flipped-outcome":
            return {"direction": None} | ({"coding": None} if outcome["model"] == "binary" else {})
        case "swapped-arms":
            return {"outcomes": pair, "pi": pair, "q": pair}
        case "wrong-prior":
            return {"every arm": random_prior(rng, outcome.get("prior", {"alpha": 1}))}
        case "pending-as-failure" if outcome["model"] == "binary":
            return {"pending": None}
        case "pooled-strata" if "strata" in design:
            return {"pooled": None}
        case "double-counted":
            return {"twice": None}
        case "slip":
            slips = {
                "weight added": rng.choice([0.005, 0.02]),
                "one arm favoured": rng.choice([1.03, 1.1]),
            }
            if (rule["rule"], rule["gamma"]) == ("power", 1):
                del slips["weight added"]  # That would be exactly an ε.
            return slips | ({"n plus": rng.choice([0, 2])} if rule["rule"] == "information" else {})
        case "floor-ignored" if "floor" in rule:
            return {"no floor": None}
        case "correction-ignored" if plan.corrected:
            return {"first value": None}
    return {}
