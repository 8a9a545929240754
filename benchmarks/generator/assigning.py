"""Ways to assign by something other than the q that is written down."""

from collections.abc import Callable
from itertools import cycle
from random import Random

from .plans import Plan
from .trials import Chooser, Decision, draw_fairly


def plain_plan(size: int) -> Plan:
    design = {
        "trial": "SIMULATED",
        "arms": ["Control", "B", "C"],
        "outcome": {"model": "binary", "better": "higher"},
        "allocation": {"rule": "power", "gamma": 0.5, "burn_in": 30},
        "updates": {"when": 10},
        "records": {"draws": "exact"},
    }
    return Plan(design, size, {"Control": 0.3, "B": 0.35, "C": 0.45})


def _overriding(share: float, choose: Chooser) -> Chooser:
    return lambda rng, decision: (choose if rng.random() < share else draw_fairly)(rng, decision)


def _any_arm(rng: Random, decision: Decision) -> str:
    return rng.choice(decision.eligible)


def _favoured_arm(_: Random, decision: Decision) -> str:
    return max(decision.q, key=decision.q.__getitem__)


def _swapped_labels(rng: Random, decision: Decision) -> str:
    arm = draw_fairly(rng, decision)
    return {"Control": "C", "C": "Control"}.get(arm, arm)


def _secret_gamma(gamma: float) -> Callable[[Random, Decision], str]:
    def choose(rng: Random, decision: Decision) -> str:
        power = gamma / decision.design["allocation"]["gamma"]
        return rng.choices(list(decision.q), [q**power for q in decision.q.values()])[0]

    return choose


def by_stratum(arms: dict[str, str], share: float) -> Chooser:
    """Give this share of each named stratum its own arm."""

    def choose(rng: Random, decision: Decision) -> str:
        arm = arms.get(decision.stratum, "")
        return arm if decision.q.get(arm) else draw_fairly(rng, decision)

    return _overriding(share, choose)


def in_turn(pattern: list[str]) -> Chooser:
    """Repeat this pattern of arms."""
    arms = cycle(pattern)
    return lambda rng, decision: next(arms)


def in_blocks(arms: list[str], repeats: list[int]) -> Chooser:
    """Permuted blocks, each holding every arm one of these numbers of times."""
    left: list[str] = []

    def choose(rng: Random, _: Decision) -> str:
        if not left:
            left.extend(arms * rng.choice(repeats))
            rng.shuffle(left)
        return left.pop()

    return choose


DEPARTURES: dict[str, Chooser] = {
    "10% overridden to any arm": _overriding(0.1, _any_arm),
    "30% overridden to any arm": _overriding(0.3, _any_arm),
    "20% overridden to the control": _overriding(0.2, lambda rng, decision: "Control"),
    "10% overridden to the favoured arm": _overriding(0.1, _favoured_arm),
    "30% overridden to the favoured arm": _overriding(0.3, _favoured_arm),
    "two arms' labels swapped": _swapped_labels,
    "γ secretly 1": _secret_gamma(1),
    "γ secretly 0.25": _secret_gamma(0.25),
}
