"""Ways in which arms may have been given other than by q. Each is an r that sums to one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Literal

import numpy as np

from trial_replay.auditing.allocation.sequences import Batch, step_logs, step_sums
from trial_replay.numerics.arrays import Bools, Floats, Ints

Kind = Literal["power", "tilt", "override", "swap", "repeat", "cycle", "avoid", "even"]

POWERS = (0.0, 0.5, 0.8, 1.25, 2.0, 4.0)
TILTS, GROUP_TILTS = (0.2, 0.5, 0.8, 1.25, 2.0, 5.0), (0.05, 0.4, 0.75, 2.0)
OVERRIDES, GROUP_OVERRIDES = (0.01, 0.05, 0.2, 0.7), (0.15, 0.6, 0.99)


@dataclass(frozen=True)
class Alternative:
    kind: Kind
    strength: float
    """The power, the factor on an arm's odds, or the share of decisions affected."""
    arms: tuple[int, ...] = ()
    lag: int = 0
    """How many decisions back it looks."""
    shift: int = 0
    """How many arms on from that decision's it points, in the design's order."""
    restart: str = ""
    """Either "update" or "day", if it looks back to the same position in the previous one."""


@dataclass(frozen=True)
class Family:
    alternatives: list[Alternative]
    weights: Floats
    """They sum to at most one."""
    log_ratios: Callable[[Batch], Iterator[Floats]]
    """log r(A)/q(A) as (alternatives, pieces, steps), a few alternatives at a time, in order."""


def equally(*parts: list[Alternative]) -> tuple[list[Alternative], Floats]:
    """The alternatives and their weights, with the same weight on each part."""
    weights = [1 / len(parts) / len(part) for part in parts for _ in part]
    return [each for part in parts for each in part], np.array(weights)


@cache
def trial_biases(arms: int) -> Family:
    """Powers of q, one arm tilted, a share overridden to one arm, and two arms swapped."""
    one, other = np.triu_indices(arms, 1)

    def log_ratios(batch: Batch) -> Iterator[Floats]:
        yield _powers(batch)
        yield from _one_arm(batch, TILTS, OVERRIDES)
        yield _swaps(batch, one, other)

    powers = [Alternative("power", power) for power in POWERS]
    swaps = [Alternative("swap", 1, pair) for pair in combinations(range(arms), 2)]
    tilts, overrides = _each_arm("tilt", TILTS, arms), _each_arm("override", OVERRIDES, arms)
    return Family(*equally(powers, tilts, overrides, swaps), log_ratios)


@cache
def group_biases(arms: int) -> Family:
    """One arm tilted or overridden to. Only the strongest can show in a small group, so it weighs most."""
    tilts = _each_arm("tilt", GROUP_TILTS, arms)
    overrides = _each_arm("override", GROUP_OVERRIDES, arms)
    return Family(
        *equally(tilts, overrides[:-arms], overrides[-arms:]),
        lambda batch: _one_arm(batch, GROUP_TILTS, GROUP_OVERRIDES),
    )


def _each_arm(kind: Kind, strengths: tuple[float, ...], arms: int) -> list[Alternative]:
    return [Alternative(kind, strength, (arm,)) for strength in strengths for arm in range(arms)]


def _powers(batch: Batch) -> Floats:
    """POWERS, by roots and products where those will do, since they are much quicker."""
    q, root = batch.q, np.sqrt(batch.q)
    softened, square = np.exp(0.8 * batch.log_q) * batch.open, q * q
    powered = (batch.open, root, softened, q * np.sqrt(root), square, square * square)
    totals = np.array([each.sum(0) for each in powered])
    exponents = np.array(POWERS)[:, None, None] - 1
    return np.asarray(exponents * step_logs(batch.chosen) - step_logs(totals))


def _one_arm(batch: Batch, tilts: tuple[float, ...], shares: tuple[float, ...]) -> Iterator[Floats]:
    counts = step_sums(batch.given)
    for tilt in tilts:
        yield counts * np.log(tilt) - step_logs(1 + (tilt - 1) * batch.q)
    gain = batch.given / batch.chosen - batch.open
    for share in shares:
        yield step_logs(1 + share * gain)


def tilted(batch: Batch, arms: Bools, factors: Sequence[float]) -> Floats:
    """Log ratios where the odds of some arms, chosen anew at each decision, are multiplied."""
    count, chance = step_sums(arms.take(batch.cell)), (batch.q * arms).sum(0)
    tilts = np.array(factors)[:, None, None]
    return np.asarray(count * np.log(tilts) - step_logs(1 + (tilts - 1) * chance))


def _swaps(batch: Batch, one: Ints, other: Ints) -> Floats:
    gains = (batch.log_q - batch.log_q.take(batch.cell)) * batch.open
    shape = (len(gains), *batch.log_slack.shape, -1)
    given, gains = 1.0 * batch.given.reshape(shape), gains.reshape(shape)
    moved = given.transpose(1, 2, 0, 3) @ gains.transpose(1, 2, 3, 0)
    return np.asarray((moved[..., one, other] + moved[..., other, one]).transpose(2, 0, 1))
