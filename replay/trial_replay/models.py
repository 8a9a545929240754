"""Outcome models: from the evidence in a history to each arm's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trial_ledger.design import Design
from trial_replay.numerics.arrays import Columns, Floats
from trial_replay.posterior import Beta, Normal, Posterior, StudentT


@dataclass(frozen=True)
class SufficientStats(Columns):
    """All that a model needs to know of a history, shaped (..., arms)."""

    n: Floats
    total: Floats
    spread: Floats | None = None
    """The sum of squared deviations from the arm's own mean. Only normal outcomes have it."""


def posterior_of(design: Design, arms: Sequence[str], stats: SufficientStats) -> Posterior:
    """The conjugate posterior of each arm's chance of a 1, or of its mean."""
    outcome = design.outcome
    # An arm that this design does not list is never eligible, so any prior will do for it.
    priors = [outcome.prior_of(arm if arm in design.arms else design.arms[0]) for arm in arms]
    prior = {key: np.array([getattr(each, key) for each in priors]) for key in vars(priors[0])}
    n, total = stats.n, stats.total
    if outcome.model == "binary":
        return Beta(prior["alpha"] + total, prior["beta"] + (n - total))
    surprise = total - n * prior["mean"]
    if outcome.sd is not None:
        weight = n + (outcome.sd / prior["sd"]) ** 2
        return Normal(prior["mean"] + surprise / weight, outcome.sd / np.sqrt(weight))
    assert stats.spread is not None
    weight, shape = prior["n"] + n, prior["shape"] + n / 2
    shift = prior["n"] * surprise**2 / (np.maximum(n, 1) * weight)
    scale = prior["scale"] + (stats.spread + shift) / 2
    return StudentT(2 * shape, prior["mean"] + surprise / weight, np.sqrt(scale / (shape * weight)))
