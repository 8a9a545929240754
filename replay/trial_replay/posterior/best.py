"""log π, the log probability that each arm is best."""

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints, one_thread
from trial_replay.posterior import blocks
from trial_replay.posterior.curves import BetaCurves, Curves, NormalCurves, StudentCurves
from trial_replay.posterior.families import Beta, Normal, Posterior, StudentT

CURVES: dict[type, type[Curves]] = {Beta: BetaCurves, Normal: NormalCurves, StudentT: StudentCurves}
BATCH_ARMS = 2**17  # arms × rows at once, which bounds the memory


def log_best(
    posterior: Posterior, eligible: Bools | None = None, *, tolerance: float = 0.0
) -> Floats:
    """The log probability that each arm has the highest parameter among the eligible arms.

    It is -inf for an ineligible arm and finite for every other. The error in π is at most 1e-9,
    and also at most max(tolerance, 1e-7 · π).
    """
    shape = next(iter(vars(posterior).values())).shape
    fields = [field.reshape(-1, shape[-1]) for field in vars(posterior).values()]
    mask = np.broadcast_to(True if eligible is None else eligible, shape).reshape(-1, shape[-1])
    logs = np.empty(mask.shape)
    step = BATCH_ARMS // shape[-1]
    for rows in (slice(first, first + step) for first in range(0, len(logs), step)):
        arms = CURVES[type(posterior)](np.array([field[rows].T for field in fields], float))
        with one_thread():
            logs[rows] = among_eligible(arms, mask[rows].T, tolerance).T
    return logs.reshape(shape)


def among_eligible(arms: Curves, mask: Bools, tolerance: float) -> Floats:
    """Take the ineligible arms out, and bring rows with the same arms together."""
    if len(mask) > 1 and mask.all():
        return among_all(arms, tolerance)
    logs = np.where(mask, 0.0, -np.inf)
    order = np.lexsort(mask)
    counts = mask.sum(axis=0)[order]
    for count in np.unique(counts[counts > 1]):
        rows = order[counts == count]
        kept = np.nonzero(mask[:, rows].T)[1].reshape(-1, count).T
        logs[kept, rows] = among_all(arms[kept, rows], tolerance)
    return logs


def among_all(arms: Curves, tolerance: float) -> Floats:
    """Compute each run of equal rows once."""
    changed = np.r_[True, (arms.fields[..., 1:] != arms.fields[..., :-1]).any(axis=(0, 1))]
    distinct = arms.take(np.flatnonzero(changed))
    logs = blocks.log_best(distinct, tolerance)
    level_ties(logs, distinct.fields)
    logs -= np.log(np.exp(np.maximum(logs, -700)).sum(axis=0))
    source: Ints = np.cumsum(changed) - 1
    return logs.take(source, axis=1)


def level_ties(values: Floats, fields: Floats) -> None:
    """Give arms with the same parameters the very same value."""
    for arm in range(len(values) - 1):
        same = (fields[:, arm + 1 :] == fields[:, arm, None]).all(axis=0)
        np.copyto(values[arm + 1 :], values[arm], where=same)
