"""Where a mechanism started afresh, when the record cannot show whether its target changed."""

from dataclasses import replace

import numpy as np

from trial_replay.mechanisms import Mechanism, Sequences
from trial_replay.numerics.arrays import Bools, Floats, Ints, any_arm
from trial_replay.numerics.block_cuts import cheapest_path
from trial_replay.numerics.block_places import WHOLE, nearest_within
from trial_replay.numerics.intervals import Interval

MAX_JOINED = 64
"""The most updates that one stretch is followed across, where the replayed target would end it."""
MAX_ROWS_TRIED = 2_000_000
CLOSE_MISS = 2.0**-6
"""The cost of a q that fits its record only if that was not rounded to the nearest."""
CHANGE = 2.0**-20
"""The cost of a stretch that is not the replayed one, so that only a better fit brings it in."""


def best_restarts(
    mechanism: Mechanism, sequences: Sequences, optional: Bools
) -> tuple[Sequences, Floats]:
    """The sequences and their states, starting afresh or not at each optional row, as fits best."""
    states, bounds = mechanism.states(sequences), sequences.target_bounds()
    optional = optional & np.append(False, _overlap(bounds[1:], bounds[:-1]))
    if not optional.any():
        return sequences, states
    cost = _costs(mechanism, sequences, states)
    chain = np.cumsum(sequences.first & ~optional) - 1
    unfit = (np.bincount(chain, cost) > 0) & (np.bincount(chain, optional) > 0)
    if not (rows := unfit[chain]).any():
        return sequences, states
    start, stop = _best_stretches(mechanism, sequences[rows], optional[rows], cost[rows])
    chosen = _stretches(sequences[rows], start, stop)
    first, states[rows] = sequences.first.copy(), mechanism.states(chosen)
    first[rows] = chosen.first
    return replace(sequences, first=first), states


def _overlap(one: Interval, other: Interval) -> Bools:
    return ~any_arm((one.low > other.high + WHOLE) | (other.low > one.high + WHOLE))


def _best_stretches(
    mechanism: Mechanism, sequences: Sequences, optional: Bools, cost: Floats
) -> tuple[Ints, Ints]:
    """The start and stop of each stretch. One is tried across a further update while it fits."""
    size, bounds = len(cost), sequences.target_bounds()
    replayed = np.flatnonzero(sequences.first)
    steps = [(replayed, np.append(replayed[1:], size), np.add.reduceat(cost, replayed))]
    edges = np.append(np.flatnonzero(sequences.first | optional), size)
    may_join, tried = np.append(optional, False)[edges], 0
    begin = np.arange(len(edges) - 1)
    for joined in range(1, MAX_JOINED + 1):
        start, stop = edges[begin], edges[begin + joined]
        if not len(start) or (tried := tried + (stop - start).sum()) > MAX_ROWS_TRIED:
            break
        own = _stretches(sequences, start, stop)
        costs, begins = _costs(mechanism, own, mechanism.states(own)), np.flatnonzero(own.first)
        steps.append((start, stop, np.add.reduceat(costs, begins) + CHANGE))
        goes_on = (np.maximum.reduceat(costs, begins) < 1) & may_join[begin + joined]
        begin = begin[goes_on & _overlap(own.target_bounds()[begins], bounds[stop % size])]
    start, stop, cost = (np.concatenate(each) for each in zip(*steps, strict=True))
    order = np.argsort(start, kind="stable")
    best = order[cheapest_path(start[order], stop[order], cost[order])]
    return start[best], stop[best]


def _stretches(sequences: Sequences, start: Ints, stop: Ints) -> Sequences:
    """Each of these spans of rows as a sequence, with one target that all its rows allow."""
    length = stop - start
    begins, stretch = length.cumsum() - length, np.repeat(np.arange(len(start)), length)
    place = np.arange(len(stretch)) - begins[stretch]
    own = sequences[start[stretch] + place]
    bounds = own.target_bounds()
    low = np.maximum.reduceat(bounds.low, begins)
    shared = Interval(low, np.minimum.reduceat(bounds.high, begins).clip(low))
    target = nearest_within(own.target[begins].T, shared.map(np.transpose), 1).T
    return replace(own, first=place == 0, target=target[stretch], target_range=shared[stretch])


def _costs(mechanism: Mechanism, sequences: Sequences, states: Floats) -> Floats:
    """For each row, how many of its arm, its q and its block are not the mechanism's."""
    q, settled = Interval(states, states), mechanism.settles_q
    if not settled:
        opening = sequences.opening_target()
        target = sequences.target_bounds().map(lambda end: end.clip(opening.low, opening.high))
        q = mechanism.q_range(target, states)
    cost = 1.0 * (q.high[np.arange(len(states)), sequences.arm] == 0)
    for wrong in mechanism.problems(sequences).values():
        cost += wrong
    if recorded := sequences.recorded_q:
        unit = (recorded.high - recorded.low) / 2
        # A settled q has the same slack here as in the audit, since its target was fitted.
        cost += ~_overlap(q, _widened(recorded, unit / 2) if settled else recorded)
        if not settled:
            cost += CLOSE_MISS * ~_overlap(q, _widened(recorded, -unit / 2))
    return np.asarray(cost)


def _widened(bounds: Interval, by: Floats) -> Interval:
    return Interval(bounds.low - by, bounds.high + by)
