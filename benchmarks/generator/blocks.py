"""Permuted blocks: filled and shuffled as a real system does, and the chance of what came out."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, permutations
from math import ceil, floor, inf, log, perm, prod
from random import Random
from typing import Any

from .rules import EQUAL, Shares, normalised

Mechanism = dict[str, Any]  # The design's [mechanism] table.
Places = dict[str, int]


def shuffled_block(rng: Random, mechanism: Mechanism, target: Shares) -> list[str]:
    """A new block's arms, in the order in which they will be given."""
    size = rng.choice(mechanism["sizes"])
    if mechanism.get("rounding") == "largest-remainder":
        places = _largest_remainder(target, size, rng.sample(list(target), len(target)))
    else:
        places = _systematic(target, size, rng.random())
    block = [arm for arm, count in places.items() for _ in range(count)]
    rng.shuffle(block)
    return block


def block_q(mechanism: Mechanism, target: Shares, size: int, given: list[str]) -> Shares:
    """Each arm's chance of coming next in a block of this size that began with `given`."""
    fillings = _fillings(mechanism, target, size)
    return normalised({arm: _chance_of_start(fillings, [*given, arm]) for arm in target})


def log_chance_in_blocks(mechanism: Mechanism, target: Shares, arms: list[str]) -> float:
    """The log chance of these arms, summed over every way of cutting them into blocks."""
    sizes = mechanism["sizes"]
    fillings = {size: _fillings(mechanism, target, size) for size in sizes}
    from_here: dict[int, float] = {}  # The chance of the rest, if a block begins at this place.
    for first in reversed(range(len(arms))):
        from_here[first] = sum(
            _chance_of_start(fillings[size], arms[first : first + size])
            * from_here.get(first + size, 1)
            / len(sizes)
            for size in sizes
        )
    return log(from_here[0]) if from_here[0] else -inf


def _chance_of_start(fillings: list[tuple[float, Places]], arms: list[str]) -> float:
    counts = Counter(arms)
    return sum(
        chance
        * prod(perm(places[arm], count) for arm, count in counts.items())
        / perm(sum(places.values()), len(arms))
        for chance, places in fillings
    )


def _fillings(mechanism: Mechanism, target: Shares, size: int) -> list[tuple[float, Places]]:
    """Every way in which a block can be filled, with its chance."""
    if mechanism.get("rounding") == "largest-remainder":
        orders = list(permutations(target))
        return [(1 / len(orders), _largest_remainder(target, size, order)) for order in orders]
    _, remainders = _split(target, size)
    edges = sorted({0, 1, *(total % 1 for total in accumulate(remainders.values()))})
    return [
        (high - low, _systematic(target, size, (low + high) / 2))
        for low, high in pairwise(edges)
        if high - low > EQUAL
    ]


def _split(target: Shares, size: int) -> tuple[Places, Shares]:
    """Each arm's whole places, and its remainder."""
    whole = {arm: floor(share * size + EQUAL) for arm, share in target.items()}
    return whole, {arm: max(0, share * size - whole[arm]) for arm, share in target.items()}


def _systematic(target: Shares, size: int, offset: float) -> Places:
    """Lay the remainders end to end. Spare places fall at offset, offset + 1 and so on."""
    places, remainders = _split(target, size)
    ends = pairwise(accumulate(remainders.values(), initial=0.0))
    for arm, (low, high) in zip(target, ends, strict=True):
        places[arm] += ceil(high - offset) - ceil(low - offset)
    return places


def _largest_remainder(target: Shares, size: int, tie_order: Sequence[str]) -> Places:
    places, remainders = _split(target, size)
    ranked = sorted(tie_order, key=lambda arm: -round(remainders[arm], 9))
    for arm in ranked[: size - sum(places.values())]:
        places[arm] += 1
    return places
