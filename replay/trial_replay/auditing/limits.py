"""The `limits` check: recorded q keeps to the floor, the cap and the control's share."""

import numpy as np

from trial_replay.arrays import Floats, Ints, any_arm, groups
from trial_replay.auditing.findings import counted, covered, finding, subject
from trial_replay.auditing.fit import Q_ACCURACY
from trial_replay.auditing.result import Example
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.rules import Policy
from trial_replay.rules.band import Interval


def check_limits(scope: Scope) -> Checked:
    policies, views = scope.replay.policies, scope.views
    binds = np.array([_bounds_q(each) or _pins_control(each) for each in policies])
    if not binds.any():
        return Checked(False, "the design sets no binding floor, cap or control share")
    renormalised = any_arm(scope.replay.span & ~views.eligible)
    bound = scope.has_q & ~scope.malformed_q & views.adaptive & binds[views.version] & ~renormalised
    if not bound.any():
        return Checked(False, "no q was recorded where the limits apply")
    checked = Checked(True, covered(scope, np.flatnonzero(bound)))
    # A q that follows the rule keeps to its limits, except under "pin".
    pins = np.array([each.allocation.limits == "pin" for each in policies])
    rows = np.flatnonzero(bound & (pins[views.version] | ~scope.q_passed))
    excess = np.concatenate(
        [_excess(scope, part).max(-1) for part in scope.batches(rows)] or [rows]
    )
    for reading in ("earliest", "latest"):
        excess[scope.read_otherwise(rows, reading) & ~pins[views.version[rows]]] = 0
    if (excess > 0).any():
        row = rows[excess.argmax(), None]
        arm, allowed = _excess(scope, row).argmax(), _allowed(scope, row)
        recorded, low, high = (
            cells[0, arm] for cells in (scope.record.q.value[row], allowed.low, allowed.high)
        )
        example = Example(
            subject=subject(scope.trial, row[0]),
            quantity="q",
            arm=scope.trial.arms[arm],
            recorded=recorded,
            expected=np.clip(recorded, low, high),
            low=low,
            high=high,
        )
        rows = rows[excess > 0]
        summary = (
            f"Recorded q is outside the floor, cap or control share at {counted(scope, rows)}."
        )
        size = abs(example.recorded - example.expected)
        checked.failures.append(finding(scope, "limits", summary, rows, size=size, example=example))
    return checked


def _bounds_q(policy: Policy) -> bool:
    return policy.has_limits and policy.allocation.limits != "clip"


def _pins_control(policy: Policy) -> bool:
    return policy.allocation.control_share not in (None, "match")


def _excess(scope: Scope, rows: Ints) -> Floats:
    written, allowed = scope.record.q[rows], _allowed(scope, rows)
    beyond = np.maximum(allowed.low - written.high, written.low - allowed.high)
    return np.asarray(np.nan_to_num(beyond - Q_ACCURACY))


def _allowed(scope: Scope, rows: Ints) -> Interval:
    cases, recorded = scope.replay.cases(rows), scope.record.q.value[rows]
    low, high = np.zeros(recorded.shape), np.ones(recorded.shape)
    for version, part in groups(cases.version):
        policy = scope.replay.policies[version]
        pool = policy.pool(cases.situation[part])
        if policy.allocation.suspend_below:
            pool = pool.among(pool.free & (recorded[part] != 0))
        if _bounds_q(policy):
            bound = pool.free & ~pool.impossible
            # Where other arms' q is not shown, suspension may have put the cap out of reach.
            unseen = any_arm(pool.free & np.isnan(recorded[part])) & bool(
                policy.allocation.suspend_below
            )
            low[part], high[part] = (
                bound * pool.floor,
                np.where(bound & ~unseen[:, None], pool.cap, 1.0),
            )
        pinned = policy.is_control & (pool.rest < 1)
        low[part], high[part] = (np.where(pinned, 1 - pool.rest, end[part]) for end in (low, high))
    return Interval(low, high)
