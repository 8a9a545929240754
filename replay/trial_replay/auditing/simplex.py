"""The `simplex` check: recorded π and q are probabilities that sum to one."""

import numpy as np

from trial_replay.arrays import Bools, Floats, any_arm
from trial_replay.auditing.findings import counted, covered, finding, subject
from trial_replay.auditing.fit import PI_ACCURACY, Q_ACCURACY
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.history.record import Written


def check_simplex(scope: Scope) -> Checked:
    present = np.flatnonzero(scope.has_pi | scope.has_q)
    if not len(present):
        return Checked(False, "no π or q was recorded")
    checked = Checked(True, covered(scope, present))
    for noun, written, has, span, accuracy, malformed in (
        ("π", scope.record.pi, scope.has_pi, scope.replay.span, PI_ACCURACY, scope.malformed_pi),
        ("q", scope.record.q, scope.has_q, scope.views.eligible, Q_ACCURACY, scope.malformed_q),
    ):
        for rows in scope.batches(np.flatnonzero(has)):
            malformed[rows] = _malformed(written[rows], span[rows], accuracy)
        if len(rows := np.flatnonzero(malformed)):
            cells = written.value[rows]
            errors = np.maximum(
                np.abs(np.nansum(cells, -1) - 1), np.nanmax(np.abs(cells - 0.5), -1) - 0.5
            )
            worst = cells[errors.argmax()]
            summary = (
                f"Recorded {noun} is not a set of probabilities that sum to one at "
                f"{counted(scope, rows)}: {subject(scope.trial, rows[errors.argmax()])} has "
                f"{', '.join(f'{cell:g}' for cell in worst[~np.isnan(worst)])} (sum {np.nansum(worst):g})."
            )
            checked.failures.append(finding(scope, "simplex", summary, rows, size=errors.max()))
    return checked


def _malformed(written: Written, span: Bools, accuracy: float) -> Bools:
    """Numbers that sum to one over the wrong arms are left for the `pi` and `q` checks to name."""
    missing = np.isnan(written.value)
    cells = np.asfortranarray(np.where(missing, 0.0, written.value))
    rounding = np.asfortranarray(written.rounding * ~missing)
    partial = any_arm(span & missing)

    def sums_to_one(among: Floats | Bools | bool) -> Bools:
        excess, room = (cells * among).sum(-1) - 1, (rounding * among).sum(-1) + accuracy
        return np.asarray((excess <= room) & (partial | (excess >= -room)))

    in_range = ~any_arm((cells < -accuracy) | (cells > 1 + accuracy))
    return ~(in_range & (sums_to_one(np.asfortranarray(span)) | sums_to_one(True)))
