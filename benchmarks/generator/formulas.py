"""Protocols' own weights: each as the design's text, and again as Python. Nothing is parsed."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, sqrt


@dataclass(frozen=True)
class Arm:
    """What a formula can read of one arm, under the names that it uses."""

    pi: float
    mean: float
    var: float
    n: int
    total: float
    assigned: int
    start: float
    t: int
    N: int
    K: int


Weight = Callable[[Arm, list[Arm], float], float]  # Of an arm, the arms in reach and a constant.
CONSTANTS = (0.25, 0.5, 1, 2)
WEIGHTS: dict[str, Weight] = {
    "pi ^ {}": lambda a, arms, c: a.pi**c,
    "sqrt(pi * var / (n + {} * 4))": lambda a, arms, c: sqrt(a.pi * a.var / (a.n + c * 4)),
    "pi ^ ({} * t / (2 * N))": lambda a, arms, c: a.pi ** (c * a.t / (2 * a.N)),
    "start * exp({} * 3 * mean)": lambda a, arms, c: a.start * exp(c * 3 * a.mean),
    "max(min(pi, 0.8), {} / (4 * K))": lambda a, arms, c: max(min(a.pi, 0.8), c / (4 * a.K)),
    "log(2 + abs(total)) ^ {} / (n + 1)": lambda a, arms, c: log(2 + abs(a.total)) ** c / (a.n + 1),
    "{} / 4 + pi / max_arms(pi)": lambda a, arms, c: c / 4 + a.pi / max(b.pi for b in arms),
    "{} / 10 + mean - min_arms(mean)": lambda a, arms, c: (
        c / 10 + a.mean - min(b.mean for b in arms)
    ),
    "(0.01 + pi) ^ {0} / sum_arms((0.01 + pi) ^ {0})": lambda a, arms, c: (
        (0.01 + a.pi) ** c / sum((0.01 + b.pi) ** c for b in arms)
    ),
}
CONTROL_WEIGHTS: dict[str, Weight] = {
    "exp({} / 10 * (max_arms(assigned) - assigned)) / (K - 1)": lambda a, arms, c: (
        exp(c / 10 * (max(b.assigned for b in arms) - a.assigned)) / (a.K - 1)
    ),
    "{} * max_arms(pi)": lambda a, arms, c: c * max(b.pi for b in arms),
}
# For each text that a design may hold, its form and its constant.
FORMULAS = {form.format(c): (form, c) for form in WEIGHTS | CONTROL_WEIGHTS for c in CONSTANTS}


def formula_weight(text: str, arm: Arm, in_reach: list[Arm]) -> float:
    """The arm's weight under the formula with this text."""
    form, constant = FORMULAS[text]
    return (WEIGHTS | CONTROL_WEIGHTS)[form](arm, in_reach, constant)
