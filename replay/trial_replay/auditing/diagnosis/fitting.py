"""Finding the values of a setting that reproduce the record, and saying them in few digits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import floor, log10

import numpy as np

from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry
from trial_replay.numerics.arrays import Floats

MOST_STEPS = 40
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
    if (best >= bounds[1]).any():  # It only says that the record has nothing of the data in it.
        return
    lenient, seen = replace(inquiry, lenient=True), set()
    for digits in (1, 1.5, 2, 3, 5, 9):
        rounded = np.array([_rounded(value, digits) for value in best]).clip(*bounds)
        hypothesis = hypothesis_at(rounded)
        if hypothesis.text not in seen and lenient.is_likely(hypothesis):
            # Each value has a magnitude to be chosen, as well as its digits.
            yield replace(hypothesis, digits=(digits + 1) * len(best) + 1.5)
        seen.add(hypothesis.text)


def round_or_fitted(
    inquiry: Inquiry,
    hypothesis_at: Callable[[float], Hypothesis],
    usual: tuple[float, ...],
    bounds: tuple[float, float],
) -> Iterator[Hypothesis]:
    """The rows that failed are those that chance moved furthest, so a usual value may beat a fit."""
    yield from (replace(hypothesis_at(value), digits=1.5) for value in usual)
    starts = np.array(usual)[:, None]
    yield from fitted(inquiry, lambda values: hypothesis_at(values[0]), starts, bounds)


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

    def residuals(values: Floats) -> Floats:
        return inquiry.residuals(hypothesis_at(values), inquiry.probes)

    def values_at(point: Floats) -> Floats:
        """The start is at 1, since the search sizes its first steps by where it starts."""
        step = point - 1
        values: Floats = np.where(positive, start * np.exp(step.clip(-50, 50)), start + step)
        return values.clip(*bounds)

    def flat_residuals(point: Floats) -> Floats:
        return residuals(values_at(point)).ravel()

    start = min(starts, key=lambda values: float(np.log(inquiry.squared(residuals(values))).sum()))
    found = least_squares(
        flat_residuals,
        np.ones(len(start)),
        diff_step=np.full(len(start), 1e-5),
        max_nfev=MOST_STEPS,
        ftol=STALLED,
        gtol=1e-14,
    )
    return values_at(found.x)
