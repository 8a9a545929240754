"""Counts and sums of outcomes, for every run at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Floats

Codes = NDArray[np.signedinteger[Any]]
"""Positions, in an integer type that may be narrow."""


class Tally:
    """Running sums by group and arm. An arm one past the last stands for "no outcome"."""

    def __init__(self, groups: int, arms: int, runs: int, *, binary: bool) -> None:
        self._sums = np.zeros((2 if binary else 3, groups, arms + 1, runs))
        self._run = np.arange(runs)
        self._centre: Floats | None = None

    def add(
        self, arm: Codes, outcome: Floats, group: Codes | None = None, sign: Floats | None = None
    ) -> None:
        """`arm` and `outcome` are (participants, runs); the others have one entry a participant."""
        kinds, _, slots, runs = self._sums.shape
        cell = np.multiply(arm, runs, dtype=np.intp)
        cell += self._run
        if group is not None:
            cell += (group * (slots * runs))[:, None]
        amounts: list[Floats | None] = [None, outcome]
        if kinds == 3:
            # Squares are taken about a run's first outcome, or a large mean would swamp them.
            self._centre = outcome[0].copy() if self._centre is None else self._centre
            offset = outcome - self._centre
            amounts = [None, offset, offset**2]
        if sign is not None:
            signs = np.broadcast_to(sign[:, None], cell.shape)
            amounts = [signs if each is None else each * signs for each in amounts]
        for sums, amount in zip(self._sums, amounts, strict=True):
            weights = None if amount is None else amount.ravel()
            sums += np.bincount(cell.ravel(), weights, sums.size).reshape(sums.shape)

    def stats(self) -> SufficientStats:
        """Shaped (groups, runs, arms)."""
        n, total, *squares = self._sums[:, :, :-1].copy().transpose(0, 1, 3, 2)
        if not squares:
            return SufficientStats(n, total)
        centre = 0.0 if self._centre is None else self._centre[:, None]
        spread = np.maximum(squares[0] - total**2 / np.maximum(n, 1), 0)
        return SufficientStats(n, (n > 0) * total + n * centre, (n > 1) * spread)
