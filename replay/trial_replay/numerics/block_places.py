"""The places that a permuted block has for each arm, given the arms that it has used so far."""

import numpy as np

from trial_replay.numerics.arrays import Floats, Ints


def places_left(size: Ints, target: Floats, counts: Floats) -> Floats:
    """Each arm's expected places left, under systematic sampling: (blocks, arms)."""
    edges = np.cumsum(target * size[:, None], -1)
    edges = np.where(np.abs(edges - edges.round()) < 1e-9 * size[:, None], edges.round(), edges)
    cuts = np.sort(edges % 1, -1)
    widths = np.diff(cuts, append=1.0)
    places = np.diff(np.ceil(edges[:, None] - (cuts + widths / 2)[..., None]), prepend=0.0)
    base = places.min(1, keepdims=True)
    ratio = np.where(places > base, places / (places - counts[:, None]).clip(1), 1.0).prod(-1)
    weights = widths * (widths > 1e-9) * ratio * (places >= counts[:, None]).all(-1)
    left = (weights[..., None] * (places - counts[:, None])).sum(1)
    return np.asarray(left / weights.sum(-1, keepdims=True).clip(1e-300))
