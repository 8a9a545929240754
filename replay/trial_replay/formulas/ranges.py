"""Interval arithmetic: bounds on a formula, wherever its variables lie within theirs.

The bounds enclose every result that is defined.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from trial_replay.formulas import scaled
from trial_replay.formulas.scaled import INFINITY, ONE, ZERO, Scaled, either
from trial_replay.formulas.shapes import is_share
from trial_replay.formulas.syntax import ACROSS_ARMS, Call, Node
from trial_replay.formulas.values import Arms
from trial_replay.numerics.logspace import log_sum_of_others

_LEAST = scaled.negative(INFINITY)


@dataclass(frozen=True)
class Range:
    """The least and the most that each cell may be."""

    low: Scaled
    high: Scaled
    undefined: Any = np.False_
    """The cells that have no value anywhere in the range."""

    @classmethod
    def at(cls, value: Scaled) -> "Range":
        """The range of a value that is known exactly."""
        return cls(value, value, value.undefined)

    @property
    def ends(self) -> tuple[Scaled, ...]:
        """Both ends, or the one value."""
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def map(self, rising: Callable[[Scaled], Scaled]) -> "Range":
        """The range of a function that never falls."""
        ends = [rising(end) for end in self.ends]
        return Range(ends[0], ends[-1])


def hull(values: list[Scaled]) -> Range:
    """The least and the most of some values."""
    return Range(reduce(scaled.minimum, values), reduce(scaled.maximum, values))


def _where(choice: Any, chosen: Range, other: Range) -> Range:
    return Range(either(choice, chosen.low, other.low), either(choice, chosen.high, other.high))


def _negative(a: Range) -> Range:
    ends = [scaled.negative(end) for end in a.ends]
    return Range(ends[-1], ends[0])


def _from_zero(a: Range) -> Range:
    return a.map(lambda end: end if end.is_log else either(end.sign < 0, ZERO, end))


def _absolute(a: Range) -> Range:
    return _endwise(scaled.maximum)(_from_zero(a), _negative(a))


def _log(a: Range) -> Range:
    return replace(_from_zero(a).map(scaled.log), undefined=a.high.sign < 0)


def _endwise(rising: Callable[[Scaled, Scaled], Scaled]) -> Callable[[Range, Range], Range]:
    """The range of a function that never falls as either argument rises."""

    def bounds(a: Range, b: Range) -> Range:
        low = rising(a.low, b.low)
        return Range(low, low if len(a.ends) == len(b.ends) == 1 else rising(a.high, b.high))

    return bounds


def _multiply(a: Range, b: Range) -> Range:
    corners = [scaled.multiply(first, second) for first in a.ends for second in b.ends]
    # An infinite end is never reached, so 0 times it is 0.
    return hull([either(each.undefined, ZERO, each) for each in corners])


def _divide(a: Range, b: Range) -> Range:
    inverse = b.map(lambda end: scaled.divide(ONE, end))
    low, high = b.low.sign, b.high.sign
    if (near_zero := (low <= 0) & (high >= 0)).any():
        least = either(near_zero & (low < 0), _LEAST, inverse.high)
        inverse = Range(either(near_zero & (high > 0), INFINITY, inverse.low), least)
    return replace(_multiply(a, inverse), undefined=(low == 0) & (high == 0))


def _power(base: Range, exponent: Range) -> Range:
    times = [end.value for end in exponent.ends]

    def of_sizes(sizes: Range) -> Range:
        return hull([scaled.size_to_power(end, each) for end in sizes.ends for each in times])

    result, undefined = of_sizes(_from_zero(base)), np.zeros((), dtype=bool)
    if not base.low.is_log and (below := base.low.sign < 0).any():
        sizes, exact = of_sizes(_from_zero(_negative(base))), times[0] == times[-1]
        signed = _where(times[0] % 2 == 1, _negative(sizes), sizes)
        signed = _where(exact, signed, Range(scaled.negative(sizes.high), sizes.high))
        both = hull([*signed.ends, *result.ends])
        whole, all_below = np.ceil(times[0]) <= times[-1], base.high.sign < 0
        result = _where(below & whole, _where(all_below, signed, both), result)
        undefined = all_below & ~whole
    if (times[-1] < 0).any():
        undefined = undefined | ((times[-1] < 0) & (base.low.sign == 0) & (base.high.sign == 0))
    return replace(result, undefined=undefined)


def _share(values: Range, arms: Arms) -> Range:
    """x / sum_arms(x), which is least when an arm's own x is low and the others' are high."""
    loose = _divide(values, values.map(lambda end: arms.across("sum_arms", end)))
    low, high = (np.where(arms.among, end.log_size, -np.inf) for end in (values.low, values.high))
    odds = log_sum_of_others(high) - low, log_sum_of_others(low) - high
    # A corner of 0/0 is approached by an arm that has all of the sum, or none of it.
    limit = np.where(high > -np.inf, -np.inf, np.inf)
    least, most = (
        scaled.of_log(-np.logaddexp(0, np.where(np.isnan(each), limit, each))) for each in odds
    )
    positive = arms.among & ~arms.any_across("sum_arms", values.low.sign < 0)
    undefined = loose.undefined | values.undefined | arms.any_across("sum_arms", values.undefined)
    return replace(_where(positive, Range(least, most), loose), undefined=undefined)


_OF_ONE: dict[str, Callable[[Range], Range]] = {
    "negative": _negative,
    "abs": _absolute,
    "exp": lambda a: a.map(scaled.exp),
    "log": _log,
}
_OF_SEVERAL: dict[str, Callable[[Range, Range], Range]] = {
    "+": _endwise(scaled.add),
    "-": lambda a, b: _endwise(scaled.add)(a, _negative(b)),
    "*": _multiply,
    "/": _divide,
    "^": _power,
    "min": _endwise(scaled.minimum),
    "max": _endwise(scaled.maximum),
}
Variables = Callable[[str], Range]


def range_of(node: Node, variable: Variables, arms: Arms, own: Variables | None = None) -> Range:
    """Bounds on a formula. `own` may narrow the variables that are not read across arms."""
    if not isinstance(node, Call):
        return (own or variable)(node) if isinstance(node, str) else Range.at(scaled.of(node))
    if is_share(node):
        result = _share(range_of(node.args[0], variable, arms), arms)
    elif node.name in ACROSS_ARMS:
        values = range_of(node.args[0], variable, arms)
        result = values.map(lambda end: arms.across(node.name, end))
        result = replace(result, undefined=arms.any_across(node.name, values.undefined))
    else:
        args = [range_of(each, variable, arms, own) for each in node.args]
        unary = _OF_ONE.get(node.name)
        result = unary(*args) if unary else reduce(_OF_SEVERAL[node.name], args)
        undefined = reduce(np.logical_or, (each.undefined for each in (result, *args)))
        result = replace(result, undefined=undefined)
    # What is left as NaN, like ∞ − ∞, could be anything.
    low, high = result.low, result.high
    return replace(
        result, low=either(low.undefined, _LEAST, low), high=either(high.undefined, INFINITY, high)
    )
