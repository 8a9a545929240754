"""Counts and sums of outcomes, for every run at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trial_replay.models import Model, SufficientStats
from trial_replay.numerics.arrays import Floats

Codes = NDArray[np.signedinteger[Any]]
"""Positions, in an integer type that may be narrow."""


class RunningSums:
    """Each arm's outcomes summed by group and run. An arm one past the last stands for "no outcome"."""

    def __init__(self, model: Model, groups: int, arms: int, runs: int) -> None:
        self._model, self._run = model, np.arange(runs)
        self._sums = np.zeros((1 + len(model.terms(0, 0)), groups, arms + 1, runs))
        self._centre: Floats | None = None

    def add(
        self, arm: Codes, outcome: Floats, group: Codes | None = None, sign: Floats | None = None
    ) -> None:
        """`arm` and `outcome` are (participants, runs); the others have one entry a participant."""
        _, _, slots, runs = self._sums.shape
        cell = np.multiply(arm, runs, dtype=np.intp)
        cell += self._run
        if group is not None:
            cell += (group * (slots * runs))[:, None]
        if self._centre is None:
            self._centre = self._model.centre(outcome[:1])
        amounts = [None, *self._model.terms(outcome, self._centre)]
        if sign is not None:
            signs = np.broadcast_to(sign[:, None], cell.shape)
            amounts = [signs if each is None else each * signs for each in amounts]
        for sums, amount in zip(self._sums, amounts, strict=True):
            weights = None if amount is None else amount.ravel()
            sums += np.bincount(cell.ravel(), weights, sums.size).reshape(sums.shape)

    def stats(self) -> SufficientStats:
        """The sufficient statistics so far: (groups, runs, arms)."""
        n, *terms = self._sums[:, :, :-1].copy().transpose(0, 1, 3, 2)
        centre = np.asarray(0.0 if self._centre is None else self._centre)
        return self._model.stats(n, terms, centre[..., None])
