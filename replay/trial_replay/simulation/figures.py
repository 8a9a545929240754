"""From a number for each run to a figure with its Monte Carlo error."""

import math
from statistics import NormalDist

import numpy as np

from trial_ledger.errors import InputError
from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.simulation.result import Figure


def figure(values: Floats | Ints | Bools) -> Figure:
    """One run has no error to show."""
    se = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return Figure(mean=float(values.mean()), se=float(se))


def figure_if_any(values: Floats) -> Figure | None:
    """Over the runs in which the value exists."""
    values = values[np.isfinite(values)]
    return figure(values) if len(values) else None


def sd_figure(values: Floats) -> Figure | None:
    """The error is by the delta method, which does not assume that the values are normal."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return None
    sd = float(values.std(ddof=1))
    return Figure(mean=sd, se=sd and sd * figure(((values - values.mean()) / sd) ** 2).se / 2)


def critical_value(alpha: float) -> float:
    """The z of a two-sided test."""
    if not 1e-12 <= alpha < 1:
        raise InputError(f"alpha = {alpha}: expected a level from 1e-12 to under 1, like 0.05")
    return -NormalDist().inv_cdf(alpha / 2)
