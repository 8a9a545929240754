"""From the target and the arms given so far to q, and a system that assigns by it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf, log
from random import Random

from .blocks import Mechanism, block_q, log_chance_in_blocks, shuffled_block
from .rules import EQUAL, Shares, normalised

INDEPENDENT: Mechanism = {"kind": "independent"}


@dataclass
class Entrant:
    """A participant, or an entry of a list, as the mechanism sees them."""

    stratum: str
    levels: dict[str, str]  # By factor.
    target: Shares
    in_burn_in: bool = False
    period: int = 0  # Goes up when burn-in ends, and whenever the stratum's target changes.
    arm: str = ""
    q: Shares = field(default_factory=dict)
    block: int = 0  # Counted within the sequence. 0 outside blocks.
    block_size: int = 0


class Randomiser:
    """Gives arms to one entrant after another."""

    def __init__(self, mechanism: Mechanism, planned_size: int) -> None:
        self.mechanism, self.planned_size = mechanism, planned_size
        self.entrants: list[Entrant] = []
        self._unused: dict[tuple[str, ...], list[str]] = {}  # The rest of each sequence's block.

    def assign(self, rng: Random, entrant: Entrant) -> Entrant:
        """The entrant, now with an arm and the q that it was drawn by."""
        entrant.period = self._period(entrant)
        mechanism = in_force(self.mechanism, entrant)
        if mechanism["kind"] == "blocks":
            self._take_place(rng, mechanism, entrant)
        else:
            entrant.q = next_q(mechanism, entrant, self.entrants, self.planned_size)
            [entrant.arm] = rng.choices(list(entrant.q), list(entrant.q.values()))
        self.entrants.append(entrant)
        return entrant

    def _period(self, entrant: Entrant) -> int:
        for last in reversed(self.entrants):
            if last.stratum == entrant.stratum:
                moved = any(abs(last.target[a] - p) > EQUAL for a, p in entrant.target.items())
                return last.period + (moved or last.in_burn_in != entrant.in_burn_in)
        return 0

    def _take_place(self, rng: Random, mechanism: Mechanism, entrant: Entrant) -> None:
        sequence = sequence_of(mechanism, entrant)
        earlier = [each for each in self.entrants if sequence_of(mechanism, each) == sequence]
        if self._unused.get(sequence) and earlier[-1].period == entrant.period:
            entrant.block, entrant.block_size = earlier[-1].block, earlier[-1].block_size
        else:
            self._unused[sequence] = shuffled_block(rng, mechanism, entrant.target)
            entrant.block = 1 + max((each.block for each in earlier), default=0)
            entrant.block_size = len(self._unused[sequence])
        given = [each.arm for each in earlier if each.block == entrant.block]
        entrant.q = block_q(mechanism, entrant.target, entrant.block_size, given)
        entrant.arm = self._unused[sequence].pop(0)


def in_force(mechanism: Mechanism, entrant: Entrant) -> Mechanism:
    """The mechanism that assigns this entrant, which in burn-in may be another."""
    if not entrant.in_burn_in:
        return mechanism
    return mechanism.get(
        "burn_in", INDEPENDENT if mechanism["kind"] in ("dbcd", "erade") else mechanism
    )


def sequence_of(mechanism: Mechanism, entrant: Entrant) -> tuple[str, ...]:
    """The stratum and levels that name the entrant's sequence."""
    return (entrant.stratum, *(entrant.levels[factor] for factor in mechanism.get("within", [])))


def log_chance(mechanism: Mechanism, entrants: list[Entrant], planned_size: int) -> float:
    """The log chance that this mechanism gives these arms; -inf if it forbids one."""
    total = 0.0
    runs: dict[tuple[object, ...], list[Entrant]] = defaultdict(list)
    for index, entrant in enumerate(entrants):
        used = in_force(mechanism, entrant)
        if used["kind"] == "blocks":
            runs[sequence_of(used, entrant), entrant.period].append(entrant)
        elif chance := next_q(used, entrant, entrants[:index], planned_size)[entrant.arm]:
            total += log(chance)
        else:
            return -inf
    for run in runs.values():
        arms = [each.arm for each in run]
        total += log_chance_in_blocks(in_force(mechanism, run[0]), run[0].target, arms)
    return total


def next_q(
    mechanism: Mechanism, entrant: Entrant, before: list[Entrant], planned_size: int
) -> Shares:
    """The entrant's q under any mechanism but blocks."""
    kind, target, sequence = mechanism["kind"], entrant.target, sequence_of(mechanism, entrant)
    if kind == "independent":
        return target
    earlier = [each for each in before if sequence_of(mechanism, each) == sequence]
    if kind == "mass-weighted":
        earlier = [each for each in earlier if each.period == entrant.period]
    arms = [each.arm for each in earlier]
    n = {arm: arms.count(arm) for arm in target}
    match kind:
        case "mass-weighted":
            mass = {arm: (mechanism["alpha"] + len(arms)) * target[arm] - n[arm] for arm in n}
            return normalised({arm: m if m > EQUAL else 0 for arm, m in mass.items()})
        case "coin":
            return _coin(n, mechanism["p"], mechanism.get("tolerance", inf))
        case "wei":
            balls, added = mechanism["balls"], mechanism["added"]
            return normalised({arm: balls + added * (len(arms) - n[arm]) for arm in n})
        case "maximal":
            ways = _ways_to_end_level(mechanism["tolerance"], planned_size)
            leads = {arm: 2 * n[arm] - len(arms) + 1 for arm in n}
            left = planned_size - len(arms) - 1
            return normalised({arm: ways[left].get(lead, 0) for arm, lead in leads.items()})
        case "minimisation":
            return _minimisation(mechanism, entrant, earlier) if earlier else target
        case "dbcd":
            return _dbcd(target, n, mechanism["gamma"])
        case "erade":
            return _erade(target, n, mechanism["alpha"]) if earlier else target
    raise ValueError(kind)


def _coin(n: dict[str, int], p: float, tolerance: float) -> Shares:
    gap = max(n.values()) - min(n.values())
    behind = 0.5 if gap == 0 else 1 if gap >= tolerance else p
    return {arm: float(behind if n[arm] == min(n.values()) else 1 - behind) for arm in n}


@lru_cache(maxsize=8)
def _ways_to_end_level(tolerance: int, size: int) -> list[dict[int, int]]:
    """By participants left and one arm's lead, the number of ways to finish."""
    ways, leads = [{0: 1}], range(-tolerance, tolerance + 1)
    for _ in range(size):
        ways.append({d: ways[-1].get(d - 1, 0) + ways[-1].get(d + 1, 0) for d in leads})
    return ways


def _minimisation(mechanism: Mechanism, entrant: Entrant, earlier: list[Entrant]) -> Shares:
    target, levels = entrant.target, entrant.levels
    weights = dict.fromkeys(levels, 1) | mechanism.get("weights", {})
    alike = {f: [each.arm for each in earlier if each.levels[f] == levels[f]] for f in levels}
    alike["overall"] = [each.arm for each in earlier]
    alike["combination"] = [each.arm for each in earlier if each.levels == levels]

    def imbalance(arms: list[str]) -> float:
        counts = [arms.count(arm) / share for arm, share in target.items()]
        if mechanism["imbalance"] == "range":
            return max(counts) - min(counts)
        mean = sum(counts) / len(counts)
        return sum((count - mean) ** 2 for count in counts) / len(counts)

    score = {
        arm: sum(weight * imbalance([*alike[name], arm]) for name, weight in weights.items())
        for arm in target
    }
    least = [arm for arm in target if score[arm] <= min(score.values()) + EQUAL]
    p, others = mechanism["p"], len(target) - len(least)
    if not others:
        return dict.fromkeys(target, 1 / len(target))
    return {arm: p / len(least) if arm in least else (1 - p) / others for arm in target}


def _dbcd(target: Shares, n: dict[str, int], gamma: float) -> Shares:
    if 0 in n.values():
        return normalised({arm: float(n[arm] == 0) for arm in n})
    total = sum(n.values())
    return normalised({arm: p * (p * total / n[arm]) ** gamma for arm, p in target.items()})


def _erade(target: Shares, n: dict[str, int], alpha: float) -> Shares:
    excess = {arm: n[arm] / sum(n.values()) - p for arm, p in target.items()}
    over = [arm for arm in n if excess[arm] > EQUAL]
    under = [arm for arm in n if excess[arm] < -EQUAL]
    freed = sum((1 - alpha) * target[arm] for arm in over)
    q = target | {arm: alpha * target[arm] for arm in over}
    return q | {arm: target[arm] + freed / len(under) for arm in under}
