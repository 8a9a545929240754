"""`kind = "minimisation"`: Pocock and Simon's, with the further margins of Hu and Hu."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trial_ledger.design import Design, Share, require
from trial_replay.mechanisms import TIE, Mechanism, require_fixed_rule
from trial_replay.numerics.arrays import Floats

OVERALL, COMBINATION = "overall", "combination"


class Minimisation(Mechanism):
    """The arms that would leave the least imbalance, G, share p. The others share 1 − p."""

    description = "minimisation"

    imbalance: Literal["range", "variance"]
    p: Share
    weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = {}
    """By factor, 1 if left out. `overall` and `combination` are 0 if left out."""

    def check(self, design: Design) -> None:
        super().check(design)
        require_fixed_rule(design, "minimisation")
        require(design.factors, "mechanism.kind", "minimisation", "needs `factors` to balance")
        for name in (OVERALL, COMBINATION):
            taken = f"{name!r} has a meaning of its own in minimisation's weights"
            require(name not in design.factors, "factors", design.factors, taken)
        known = [*design.factors, OVERALL, COMBINATION]
        for name in self.weights:
            require(name in known, "mechanism.weights", name, f"not one of {known}")
        weighted = self._weights(len(self.margins(design))).any()
        require(weighted, "mechanism.weights", self.weights, "all weights are zero")
        arms = len(design.arms)
        unbalancing = f"less than 1/{arms}, so it would favour imbalance"
        require(self.p >= 1 / arms - TIE, "mechanism.p", self.p, unbalancing)

    def margins(self, design: Design) -> list[list[str]]:
        """Everyone, then the margins that `weights` names, then the other factors."""
        names = dict.fromkeys([OVERALL, *self.weights, *design.factors])
        return [{OVERALL: [], COMBINATION: design.factors}.get(name, [name]) for name in names]

    def _weights(self, margins: int) -> Floats:
        named = list(({OVERALL: 0.0} | self.weights).values())
        return np.array(named + [1.0] * (margins - len(named)))

    def q(self, target: Floats, state: Floats) -> Floats:
        # Arms run down the first axis, since NumPy is slow to reduce a short last one.
        shares = np.ascontiguousarray(target.T)
        counts, allowed = np.ascontiguousarray(state.T).reshape(-1, *shares.shape), shares > 0
        newcomer = allowed / shares.clip(1e-100)
        score = _range if self.imbalance == "range" else _added_variance
        imbalance, magnitude = np.zeros(shares.shape), np.zeros(len(target))
        for weight, margin in zip(self._weights(len(counts)), counts, strict=True):
            if weight:
                scaled = margin * newcomer
                imbalance += weight * score(scaled, newcomer)
                magnitude += weight * scaled.max(0)
        imbalance[~allowed] = np.inf
        # Among millions of participants, rounding alone can exceed TIE.
        rounding = 1e-15 * magnitude * (1 if self.imbalance == "range" else newcomer.max(0))
        best = allowed & (imbalance <= imbalance.min(0) + TIE + rounding)
        tied, others = best.sum(0), (allowed & ~best).sum(0)
        q = np.where(best, self.p / tied.clip(1), (1 - self.p) / others.clip(1))
        return np.where(counts[0].any(0), q, shares).T


def _range(scaled: Floats, newcomer: Floats) -> Floats:
    """The range of the counts over ρ, with the newcomer in each arm in turn: (arms, rows)."""
    counted = np.where(newcomer > 0, scaled, np.inf)
    lowest = counted == counted.min(0)
    alone = lowest & (lowest.sum(0) == 1)
    least_other = np.where(alone, np.where(lowest, np.inf, counted).min(0), counted.min(0))
    joined = scaled + newcomer
    return np.asarray(np.maximum(joined, scaled.max(0)) - np.minimum(joined, least_other))


def _added_variance(scaled: Floats, newcomer: Floats) -> Floats:
    """What the newcomer would add to the sample variance of the counts over ρ: (arms, rows)."""
    arms = (newcomer > 0).sum(0).clip(2)
    deviation = scaled - scaled.sum(0) / arms
    return np.asarray(2 * deviation * newcomer / (arms - 1) + newcomer**2 / arms)


KIND = Minimisation
