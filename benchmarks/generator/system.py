"""A randomisation system, sound or faulty: what it reads at an update, and what it then computes."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import TypeVar

import numpy as np

from .best import Tally, chance_best, posterior
from .faults import Fault
from .rules import Design, Evidence, Shares, allocate

DAY = 86_400
T = TypeVar("T")


@dataclass
class Participant:
    time: int  # Seconds from the trial's first midnight.
    stratum: str
    arm: str
    reports: list[tuple[int, float | None]] = field(default_factory=list)  # None retracts.
    kit_wait: int = 0  # Seconds from `time`, when the arm was drawn, to their arrival.


@dataclass(frozen=True)
class Look:
    """When an update reads the data."""

    cutoff: int
    assigned: int
    lag: int = 0


def tally(
    people: list[Participant], look: Look, stratum: str, design: Design, fault: Fault
) -> dict[str, Tally]:
    """Each arm's outcomes, as a system with this fault reads them."""
    cutoff, count = _reach(people, look, fault)
    sums = {arm: [0, 0.0, 0.0] for arm in design["arms"]}
    failure = float(design["outcome"]["better"] == "lower")
    pooled, first_only = fault.cause == "pooled-strata", fault.cause == "correction-ignored"
    times = 2 if fault.cause == "double-counted" else 1
    for person in people[: max(count, 0)]:
        if person.stratum != stratum and not pooled:
            continue
        value = None
        for known, reported in person.reports[:1] if first_only else person.reports:
            if known <= cutoff:
                value = reported
        if value is None:
            if fault.cause != "pending-as-failure" or person.time > cutoff:
                continue
            value = failure
        if fault.variant == "coding":
            value = 1 - value
        row = sums.setdefault(person.arm, [0, 0.0, 0.0])
        row[0] += times
        row[1] += times * value
        row[2] += times * value * value
    tallies = {arm: (int(n), total, squares) for arm, (n, total, squares) in sums.items()}
    return _swapped(tallies, fault, "outcomes")


def _reach(people: list[Participant], look: Look, fault: Fault) -> tuple[float, int]:
    """The latest time and the number of participants that are read."""
    count = look.assigned - look.lag
    match fault.cause, fault.variant:
        case "look-ahead", "all pending":
            return inf, count
        case "look-ahead", "days early":
            return look.cutoff + fault.value * DAY, count
        case "look-ahead", "lag ignored":
            return look.cutoff, look.assigned
        case "stale-data", "days":
            return look.cutoff - fault.value * DAY, count
        case "stale-data", "participants":
            return look.cutoff, count - fault.value
        case "stale-data", "frozen":
            return min(look.cutoff, people[fault.span.start - 1].time), count
    return look.cutoff, count


def as_programmed(design: Design, fault: Fault) -> Design:
    """The design that the faulty system really follows."""
    outcome, rule = dict(design["outcome"]), dict(design["allocation"])
    match fault.cause, fault.variant:
        case "flipped-outcome", "direction":
            outcome["better"] = "lower" if outcome["better"] == "higher" else "higher"
        case "wrong-prior", _:
            outcome |= {"prior": fault.value, "arm_priors": {}}
        case "wrong-gamma", "pi as q":
            rule = {"rule": "power"}
        case "wrong-gamma", _:
            rule["gamma"] = fault.value
        case "wrong-epsilon", _:
            rule["epsilon"] = fault.value
        case "slip", key:
            rule[key] = fault.value
        case "floor-ignored", _:
            rule["floor"] = 0
    return design | {"outcome": outcome, "allocation": rule}


def exact_pi(design: Design, evidence: Evidence, arms: tuple[str, ...]) -> Shares:
    outcome = design["outcome"]
    if outcome["model"] == "external":  # Any model that the audit does not know will do.
        outcome = outcome | {"prior": {"alpha": 3, "beta": 3}}
    posteriors = [posterior(outcome, arm, evidence.tallies[arm]) for arm in arms]
    return dict(zip(arms, chance_best(posteriors), strict=True))


@dataclass
class Calculator:
    """One update in one stratum. It computes π and q once for each set of arms it is asked about."""

    design: Design
    evidence: Evidence
    fault: Fault
    draws: int | None
    rng: np.random.Generator
    pi_places: int | None = None  # If π is rounded before the rule.
    _pi: dict[tuple[str, ...], Shares] = field(default_factory=dict)
    _q: dict[tuple[str, ...], Shares] = field(default_factory=dict)

    def pi(self, arms: tuple[str, ...]) -> Shares:
        if arms not in self._pi:
            pi = exact_pi(as_programmed(self.design, self.fault), self.evidence, arms)
            if self.draws:
                wins = self.rng.multinomial(self.draws, list(pi.values()))
                pi = {arm: int(won) / self.draws for arm, won in zip(arms, wins, strict=True)}
            self._pi[arms] = _swapped(pi, self.fault, "pi")
        return self._pi[arms]

    def q(self, arms: tuple[str, ...]) -> Shares:
        if arms not in self._q:
            pi = self.pi(arms)
            if self.pi_places:
                pi = {arm: round(p, self.pi_places) for arm, p in pi.items()}
            q = allocate(as_programmed(self.design, self.fault), self.evidence, pi)
            self._q[arms] = _swapped(q, self.fault, "q")
        return self._q[arms]

    def drop(self, arms: list[str]) -> None:
        active = tuple(arm for arm in self.evidence.active if arm not in arms)
        self.evidence = replace(self.evidence, active=active)


def _swapped(values: dict[str, T], fault: Fault, variant: str) -> dict[str, T]:
    if fault.variant != variant or not set(fault.value) <= set(values):
        return values
    one, other = fault.value
    return values | {one: values[other], other: values[one]}
