"""log π for any number of rows."""

import numpy as np

from trial_replay.arrays import Bools, Floats
from trial_replay.posterior import careful
from trial_replay.posterior.families import Posterior


def log_best(
    posterior: Posterior, eligible: Bools | None = None, *, tolerance: float = 0.0
) -> Floats:
    """The log probability that each arm has the highest parameter among the eligible arms."""
    fields = np.array(list(vars(posterior).values()), dtype=float)
    mask = np.broadcast_to(True if eligible is None else eligible, fields.shape[1:])
    result = np.where(mask, 0.0, -np.inf)
    for row in np.ndindex(mask.shape[:-1]):
        if mask[row].sum() > 1:
            logs = careful.log_best(type(posterior)(*(field[row][mask[row]] for field in fields)))
            result[row][mask[row]] = logs - np.logaddexp.reduce(logs)
    return result


class RunningBest:
    """log_best for many simulated trials that advance together."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    def log_best(self, posterior: Posterior, eligible: Bools | None = None) -> Floats:
        return log_best(posterior, eligible, tolerance=self.tolerance)
