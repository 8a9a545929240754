"""Whether recorded counts, π and q are what they should be, within the derived tolerances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trial_replay.arrays import Bools, Columns, Floats, Ints, any_arm, groups
from trial_replay.auditing.result import Check
from trial_replay.engine import Cases, q_of, span_of
from trial_replay.history.record import UNDECLARED, Written
from trial_replay.montecarlo import could_give, share_range
from trial_replay.rules import Policy
from trial_replay.rules.band import Band, Interval, q_band
from trial_replay.rules.logspace import log
from trial_replay.ties import Bounds

PI_ACCURACY, Q_ACCURACY = 1e-9, 1e-6
ASSUMED_DRAWS = 1000
ORDINARY_SDS = 2.5
"""A Monte Carlo error of this many SDs is inside any tail used, and needs no exact test."""


@dataclass(frozen=True)
class Claim(Columns):
    """What some rows recorded. NaN where they did not."""

    pi: Written
    q: Written
    draws: Ints
    n: Floats
    total: Floats
    total_rounding: Floats

    def assuming_draws(self) -> "Claim":
        """The benefit of the doubt, for a design that does not say how its π was computed."""
        return replace(self, draws=np.where(self.draws == UNDECLARED, ASSUMED_DRAWS, self.draws))


@dataclass(frozen=True)
class Comparison:
    policies: Sequence[Policy]
    cases: Cases
    claim: Claim
    tail: float
    """The size of each Monte Carlo tail that counts as a mismatch."""
    bounds: Bounds | None = None
    """If given, the truth may be anywhere within these."""

    def __getitem__(self, rows: Ints | Bools | slice) -> "Comparison":
        bounds = self.bounds and self.bounds[rows]
        return Comparison(self.policies, self.cases[rows], self.claim[rows], self.tail, bounds)

    @property
    def span(self) -> Bools:
        return span_of(self.policies, self.cases.version, self.cases.situation)


def history_fits(comparison: Comparison) -> Bools:
    claim, evidence, bounds = (
        comparison.claim,
        comparison.cases.situation.evidence,
        comparison.bounds,
    )
    n, total = evidence.n, evidence.total
    if bounds:
        n = claim.n.clip(bounds.n.low, bounds.n.high)
        total = claim.total.clip(bounds.total.low, bounds.total.high)
    room = claim.total_rounding[:, None] + 1e-9 * (1 + np.abs(total))
    return ~any_arm((np.abs(claim.n - n) > 1e-9) | (np.abs(claim.total - total) > room))


def pi_fits(comparison: Comparison) -> Bools:
    recorded, pi = comparison.claim.pi.value, np.exp(comparison.cases.log_pi)
    if comparison.bounds:
        reach = comparison.bounds.log_pi.map(np.exp)
        pi = recorded.clip(reach.low, reach.high)
    room = comparison.claim.pi.rounding + PI_ACCURACY
    near = Interval(recorded - room, recorded + room)
    return ~any_arm(
        comparison.span & ~may_fall_in(near, pi, comparison.claim.draws, comparison.tail)
    )


def may_fall_in(target: Interval, pi: Floats, draws: Ints, tail: float) -> Bools:
    """Whether each π, or an estimate of it from its row's draws, can be in a range. NaN can."""
    gap = np.maximum(target.low - pi, pi - target.high)
    fits = ~(gap > 0)
    row, arm = np.nonzero(~fits & (draws > 0)[:, None])
    pi, size = pi[row, arm], 1.0 * draws[row]
    ordinary = gap[row, arm] <= _ordinary_error(pi, size)
    fits[row[ordinary], arm[ordinary]] = True
    row, arm, pi, size = row[~ordinary], arm[~ordinary], pi[~ordinary], size[~ordinary]
    fits[row, arm] = could_give(target.low[row, arm], target.high[row, arm], size, pi, tail)
    return fits


def _ordinary_error(pi: Floats, draws: Floats) -> Floats:
    return np.floor(ORDINARY_SDS * np.sqrt(np.maximum(draws * pi * (1 - pi), 0))) / draws


def pi_as_recorded(comparison: Comparison) -> tuple[Bools, Interval]:
    """The rows that recorded π over all their arms, or all but one, and the range of each cell."""
    written, span = comparison.claim.pi, comparison.span
    missing = np.asfortranarray(span & np.isnan(written.value))
    pi, room = np.where(span, written.value, 0.0), span * written.rounding
    if missing.any():
        pi = np.where(missing, 1 - np.nansum(pi, -1, keepdims=True), pi)
        room = np.where(missing, room.sum(-1, keepdims=True), room)
    room = room + 4e-16 * pi
    return written.present & (missing.sum(-1) <= 1), Interval(pi - room, pi + room)


def expected_q(comparison: Comparison) -> Floats:
    """The rule applied to the recorded π, or to exact π where none was recorded."""
    recorded, pi = pi_as_recorded(comparison)
    log_pi = np.where(
        recorded[:, None], log(((pi.low + pi.high) / 2).clip(0, 1)), comparison.cases.log_pi
    )
    return q_of(comparison.policies, replace(comparison.cases, log_pi=np.asfortranarray(log_pi)))


def _pi_range(comparison: Comparison, *, ordinary: bool) -> Interval:
    """Every log π that the rule may have been given."""
    recorded, written = pi_as_recorded(comparison)
    exact = comparison.cases.log_pi
    reach = comparison.bounds.log_pi if comparison.bounds else Interval(exact, exact)
    low, high = np.array(reach.low, order="F"), np.array(reach.high, order="F")
    if (rows := ~recorded & (comparison.claim.draws > 0) & ~any_arm(np.isnan(exact))).any():
        pi, draws = reach[rows].map(np.exp), 1.0 * comparison.claim.draws[rows, None]
        least: Floats
        most: Floats
        if ordinary:
            least = pi.low - _ordinary_error(pi.low, draws)
            most = pi.high + _ordinary_error(pi.high, draws)
        else:
            least = share_range(pi.low, draws, comparison.tail)[0]
            most = share_range(pi.high, draws, comparison.tail)[1]
        low[rows] = np.minimum(low[rows], log(least.clip(0, 1)))
        high[rows] = np.maximum(high[rows], log(most.clip(0, 1)))
    low[recorded], high[recorded] = (
        log(end[recorded].clip(0, 1)) for end in (written.low, written.high)
    )
    unknown = np.isnan(low)
    return Interval(np.where(unknown, -np.inf, low), np.where(unknown, 0.0, high))


def band_of(comparison: Comparison, *, ordinary: bool = False) -> Band:
    """The band of adaptive q, for rows that are all under one design."""
    policy, bounds = comparison.policies[comparison.cases.version[0]], comparison.bounds
    log_pi = _pi_range(comparison, ordinary=ordinary)
    situation, recorded = comparison.cases.situation, comparison.claim.q.value
    return q_band(policy, situation, log_pi, bounds.log_data if bounds else None, recorded)


def q_limits(comparison: Comparison) -> Interval:
    """The least and the most that each q may be, before its own rounding."""
    q = expected_q(comparison)
    limits = Interval(q, q.copy())
    adaptive = np.flatnonzero(comparison.cases.situation.adaptive)
    for _, rows in groups(comparison.cases.version[adaptive]):
        hull = band_of(comparison[adaptive[rows]]).hull()
        limits.low[adaptive[rows]], limits.high[adaptive[rows]] = hull.low, hull.high
    return limits


def q_fits(comparison: Comparison) -> Bools:
    """Most rows match the rule outright. The rest get a quick band, and what is left the full one.

    With `bounds`, a row whose band is too branched to follow is given the benefit of the doubt.
    """
    recorded, room = comparison.claim.q.value, comparison.claim.q.rounding + Q_ACCURACY
    fits = ~any_arm(np.abs(recorded - expected_q(comparison)) > room)
    doubtful = np.flatnonzero(~fits & comparison.cases.situation.adaptive)
    for ordinary in (True, False):
        for _, part in groups(comparison.cases.version[doubtful]):
            rows = doubtful[part]
            band = band_of(comparison[rows], ordinary=ordinary)
            fits[rows] = band.admits(recorded[rows], room[rows])
            fits[rows] |= band.unbounded & (comparison.bounds is not None)
        doubtful = doubtful[~fits[doubtful] & (comparison.claim.draws[doubtful] > 0)]
        doubtful = doubtful[~pi_as_recorded(comparison[doubtful])[0]]
    return fits


@dataclass(frozen=True)
class Link:
    """One step from the history to q, which is checked by itself."""

    name: Check
    noun: str
    fits: Callable[[Comparison], Bools]
    sides: Callable[[Comparison], tuple[Floats, Floats]]
    """What was recorded, and what should have been."""


def _counts(comparison: Comparison) -> tuple[Floats, Floats]:
    claim, evidence = comparison.claim, comparison.cases.situation.evidence
    return np.hstack([claim.n, claim.total]), np.hstack([evidence.n, evidence.total])


HISTORY = Link("history", "counts", history_fits, _counts)
PI = Link(
    "pi",
    "π",
    pi_fits,
    lambda c: (np.where(c.span, c.claim.pi.value, np.nan), np.exp(c.cases.log_pi)),
)
Q = Link("q", "q", q_fits, lambda c: (c.claim.q.value, expected_q(c)))
