"""Finding the values of a setting that reproduce the record, and saying them in few digits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import floor, log10

import numpy as np

from trial_replay.arrays import Floats
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry

MOST_STEPS = 30
STALLED = 0.01
"""A step that removes less than this share of the error ends the search."""


def fitted(
    inquiry: Inquiry,
    hypothesis_at: Callable[[Floats], Hypothesis],
    starts: Floats,
    bounds: tuple[Floats | float, Floats | float],
) -> Iterator[Hypothesis]:
    """The least-squares values, first rounded and then ever less so, if they fit the probes."""
    best = _least_squares(inquiry, hypothesis_at, starts.clip(*bounds), bounds)
    lenient, seen = replace(inquiry, lenient=True), set()
    for digits in (1, 1.5, 2, 3, 5, 9):
        rounded = np.array([_rounded(value, digits) for value in best]).clip(*bounds)
        hypothesis = hypothesis_at(rounded)
        if hypothesis.text not in seen and lenient.is_likely(hypothesis):
            # Each value has a magnitude to be chosen, as well as its digits.
            yield replace(hypothesis, digits=(digits + 0.5) * len(best))
        seen.add(hypothesis.text)


def _rounded(value: float, digits: float) -> float:
    """To significant digits, of which a half is a last 0 or 5. A tiny value goes to 0."""
    whole = int(digits)
    magnitude = max(floor(log10(abs(value) or 1)), -2)
    step = 10.0 ** (magnitude + 1 - whole) / (1 if digits == whole else 2)
    return float(f"{round(value / step) * step:.10g}")


def _least_squares(
    inquiry: Inquiry,
    hypothesis_at: Callable[[Floats], Hypothesis],
    starts: Floats,
    bounds: tuple[Floats | float, Floats | float],
) -> Floats:
    """Values that must be positive are searched by their logarithms."""
    from scipy.optimize import least_squares

    positive = np.broadcast_to(np.greater(bounds[0], 0), starts.shape[1])

    def searched(values: Floats | float) -> Floats:
        return np.log(values, out=np.zeros(len(positive)) + values, where=positive)

    def values_at(point: Floats) -> Floats:
        return np.exp(point, out=point.copy(), where=positive).clip(*bounds)

    def residuals(step: Floats, start: Floats) -> Floats:
        hypothesis = hypothesis_at(values_at(start + step - 1))
        return inquiry.residuals(hypothesis.comparison(inquiry.scope, inquiry.probes)).ravel()

    # The search sizes its steps by its starting point, so that is moved to 1.
    ones = np.ones(len(positive))
    start = min(map(searched, starts), key=lambda at: float(np.abs(residuals(ones, at)).sum()))
    low, high = (searched(bound) - start + 1 for bound in bounds)
    found = least_squares(
        residuals,
        ones,
        args=(start,),
        bounds=(low, high),
        diff_step=1e-5,
        max_nfev=MOST_STEPS,
        ftol=STALLED,
        gtol=1e-14,
    )
    return values_at(start + found.x - 1)
