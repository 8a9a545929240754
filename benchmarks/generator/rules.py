"""From evidence to q, one decision at a time, in plain floats."""

from dataclasses import dataclass, field
from math import sqrt
from typing import Any

from .best import Tally, posterior
from .formulas import Arm, formula_weight

Design = dict[str, Any]  # The design file's tables, as they are written.
Shares = dict[str, float]
EQUAL = 1e-9  # A value this close to a threshold does not trigger it.


@dataclass(frozen=True)
class Evidence:
    """What an update knows."""

    tallies: dict[str, Tally]
    assigned: int
    active: tuple[str, ...]
    given: dict[str, int] = field(default_factory=dict)  # Participants, by arm.


def normalised(weights: Shares, total: float = 1) -> Shares:
    whole = sum(weights.values())
    return {arm: total * (w / whole if whole else 1 / len(weights)) for arm, w in weights.items()}


def start(design: Design, arms: tuple[str, ...]) -> Shares:
    return normalised({arm: design["allocation"].get("start", {}).get(arm, 1) for arm in arms})


def allocate(design: Design, evidence: Evidence, pi: Shares) -> Shares:
    """q over the arms that π spans."""
    rule = design["allocation"]
    weights = {arm: _weight(design, evidence, pi, arm) for arm in pi}
    # No design file has these keys, or "n plus": they are a programmer's slips.
    weights = {arm: w + rule.get("weight added", 0) for arm, w in weights.items()}
    weights[next(iter(pi))] *= rule.get("one arm favoured", 1)
    pinned = {}
    control, share = design.get("control"), rule.get("control_share")
    if share is not None and control in weights and len(weights) > 1:
        del weights[control]
        if share == "match":
            weights[control] = max(weights.values())
        else:
            others = len(weights)
            pinned[control] = sqrt(others) / (sqrt(others) + others) if share == "sqrt" else share
    rest = 1 - sum(pinned.values())
    free = _suspend(weights, rest, rule.get("epsilon", 0), rule.get("suspend_below", 0))
    if "floor" in rule or "cap" in rule:
        free = _limit(free, rest, rule.get("limits", "proportional"), limits(design, evidence))
    return {arm: (free | pinned).get(arm, 0.0) for arm in pi}


def limits(design: Design, evidence: Evidence) -> tuple[float, float]:
    rule = design["allocation"]
    r = len(design["arms"]) / len(evidence.active) if rule.get("rescale_limits") else 1
    return rule.get("floor", 0) * r, 1 - (1 - rule.get("cap", 1)) * r


def _weight(design: Design, evidence: Evidence, pi: Shares, arm: str) -> float:
    rule, tallies = design["allocation"], evidence.tallies
    gamma: float = rule.get("gamma", 1)
    if isinstance(gamma, str):
        gamma = min(0.5, evidence.assigned / (2 * design["planned_size"]))
    match rule["rule"]:
        case "fixed":
            return start(design, tuple(pi))[arm]
        case "formula":
            arms = {each: _as_formulas_read(design, evidence, pi, each) for each in pi}
            apart = design["control"] if "control_weight" in rule else None
            text = rule["control_weight" if arm == apart else "weight"]
            return formula_weight(text, arms[arm], [arms[each] for each in pi if each != apart])
        case "urn":
            higher = design["outcome"]["better"] == "higher"
            good = {a: total if higher else n - total for a, (n, total, _) in tallies.items()}
            others_bad = sum(tallies[a][0] - good[a] for a in tallies if a != arm)
            return float(rule.get("balls", 1) + good[arm] + others_bad)
        case "mean":
            base = posterior(design["outcome"], arm, tallies[arm]).mean
        case "information":
            variance = posterior(design["outcome"], arm, tallies[arm]).variance
            base = pi[arm] * variance / max(1, tallies[arm][0] + rule.get("n plus", 1))
        case "exploration":
            base = pi[arm] * sum(p for other, p in pi.items() if other != arm)
        case _:
            base = pi[arm]
    return float(base**gamma)


def _as_formulas_read(design: Design, evidence: Evidence, pi: Shares, arm: str) -> Arm:
    n, total, _ = evidence.tallies[arm]
    unturned = posterior(design["outcome"] | {"better": "higher"}, arm, evidence.tallies[arm])
    return Arm(
        pi=pi[arm],
        mean=unturned.mean,
        var=unturned.variance,
        n=n,
        total=total,
        assigned=evidence.given.get(arm, 0),
        start=start(design, tuple(pi))[arm],
        t=evidence.assigned,
        N=design["planned_size"],
        K=len(pi),
    )


def _suspend(weights: Shares, rest: float, epsilon: float, threshold: float) -> Shares:
    while True:
        q = {
            arm: rest * (epsilon / len(weights) + (1 - epsilon) * share)
            for arm, share in normalised(weights).items()
        }
        smallest = min(q.values())
        staying = {arm: w for arm, w in weights.items() if q[arm] > smallest + EQUAL}
        if smallest >= threshold - EQUAL or not staying:
            return q
        weights = staying


def _limit(q: Shares, rest: float, method: str, bounds: tuple[float, float]) -> Shares:
    floor, cap = bounds
    if len(q) * floor > rest + EQUAL or len(q) * cap < rest - EQUAL:
        return dict.fromkeys(q, rest / len(q))
    if method == "clip":
        return normalised({arm: min(max(p, floor), cap) for arm, p in q.items()}, rest)
    return (_pin if method == "pin" else _proportional)(q, rest, floor, cap)


def _proportional(q: Shares, rest: float, floor: float, cap: float) -> Shares:
    """The sum of clip(c·q) is linear in c between the points where an arm meets a limit."""

    def clipped(c: float) -> Shares:
        return {arm: min(max(c * p, floor), cap) for arm, p in q.items()}

    last, last_sum = 0.0, floor * len(q)
    for c in sorted(limit / p for p in q.values() if p > 0 for limit in (floor, cap)):
        total = sum(clipped(c).values())
        if total >= rest - 1e-14 and total > last_sum:
            return clipped(last + (c - last) * min(1, (rest - last_sum) / (total - last_sum)))
        last, last_sum = c, total
    empty = [arm for arm, p in q.items() if p == 0]
    return clipped(last) | {arm: floor + (rest - last_sum) / len(empty) for arm in empty}


def _pin(q: Shares, rest: float, floor: float, cap: float) -> Shares:
    pinned: Shares = {}
    while outside := {
        arm: min(max(p, floor), cap)
        for arm, p in q.items()
        if not floor - EQUAL <= p <= cap + EQUAL
    }:
        pinned |= outside
        q = {arm: p for arm, p in q.items() if arm not in pinned}
        if not q:
            return normalised(pinned, rest)
        q = normalised(q, rest - sum(pinned.values()))
    return pinned | q
