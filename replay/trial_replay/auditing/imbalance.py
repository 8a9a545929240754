"""Whether something befell one arm's participants more than chance allows, among like participants."""

import numpy as np
from scipy.special import gammaln, ndtr

from trial_replay.numerics.arrays import Bools, Floats, Ints

LEAST_DIFFERENCE = 0.05
"""A smaller difference in rates is not worth a reader's time, however large the trial."""
LARGEST_EXACT_VARIANCE = 100


def excesses(flagged: Bools, arm: Ints, cell: Ints, arms: int) -> dict[int, float]:
    """The one-sided p of each arm with notably more flagged participants than the rest.

    It is the stratified Fisher test: participants are compared only within their `cell`.
    """
    cells = int(cell.max(initial=0)) + 1
    n, hits = (
        np.bincount(cell * arms + arm, weights, cells * arms).reshape(cells, arms)
        for weights in (None, flagged)
    )
    size, total = n.sum(1, keepdims=True).clip(1), hits.sum(1, keepdims=True)
    weight, rate = n * (size - n) / size, total / size
    excess = (hits - n * rate).sum(0)
    variance = (weight * rate * (1 - rate) * size / (size - 1).clip(1)).sum(0)
    notable = (excess > 1.5 * np.sqrt(variance)) & (excess > LEAST_DIFFERENCE * weight.sum(0))
    return {
        int(each): float(ndtr((0.5 - excess[each]) / np.sqrt(variance[each])))
        if variance[each] > LARGEST_EXACT_VARIANCE
        else _upper_tail(hits[:, each], n[:, each], total[:, 0], size[:, 0])
        for each in np.flatnonzero(notable & (variance > 0))
    }


def _upper_tail(hits: Ints, drawn: Ints, total: Ints, size: Ints) -> float:
    """P(a sum of hypergeometric counts is at least Σ hits)."""

    def log_ways(n: float, k: Floats) -> Floats:
        return np.asarray(-gammaln(k + 1) - gammaln(n - k + 1))

    chances, least = np.ones(1), 0.0
    for n, flagged, everyone in zip(drawn, total, size, strict=True):
        counts = np.arange(max(0, n + flagged - everyone), min(n, flagged) + 1)
        log_chance = log_ways(flagged, counts) + log_ways(everyone - flagged, n - counts)
        chance = np.exp(log_chance - log_chance.max())
        kept = chance > 1e-30
        chances, least = np.convolve(chances, chance[kept] / chance.sum()), least + counts[kept][0]
    return float(chances[max(int(hits.sum() - least), 0) :].sum())


def densest_stretch(flagged: Bools, share: float) -> tuple[slice, float]:
    """The stretch that is flagged most beyond `share`, and the chance of one so dense elsewhere.

    That chance bounds a likelihood ratio against the rate outside the stretch, over every start.
    """
    score = np.append(0, (flagged - share).cumsum())
    after = int((score - np.minimum.accumulate(score)).argmax())
    first = int(score[: after + 1].argmin())
    length, hits = after - first, int(flagged[first:after].sum())
    if not hits:
        return slice(0, 0), 1.0
    inside = hits / length
    outside = min((flagged.sum() - hits + 1) / (len(flagged) - length + 2), inside)
    log_ratio = hits * np.log(inside / outside)
    if hits < length:
        log_ratio += (length - hits) * np.log((1 - inside) / (1 - outside))
    return slice(first, after), float(min(len(flagged) * np.exp(-log_ratio), 1))
