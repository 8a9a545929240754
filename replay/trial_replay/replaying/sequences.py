"""A recorded trial's arms, run through its mechanism: from each decision's target to its q."""

from collections.abc import Iterator, Sequence

import numpy as np

from trial_replay.designs.compiled import CompiledDesign
from trial_replay.mechanisms import Mechanism
from trial_replay.numerics.arrays import Floats, Ints, groups
from trial_replay.numerics.intervals import Interval


def mechanism_states(
    designs: Sequence[CompiledDesign], version: Ints, stratum: Ints, arm: Ints
) -> Floats:
    """The mechanism's state at each row, given the arms of the decisions, which are the first rows.

    It is NaN where q is the target, and has no columns if that is so everywhere.
    """
    arms, parts = len(designs[0].arms), [each.mechanism for each in designs]
    widths = [len(each.start(arms)) * each.restricts for each in parts]
    states = np.full((len(version), max(widths)), np.nan)
    for index in np.flatnonzero(widths):
        for _, part in groups(stratum[: len(arm)]):
            rows = np.arange(len(arm))[part]
            own = version[rows] == index
            states[rows[own], : widths[index]] = parts[index].states(arm[rows], arms)[own]
    return states


def _restricted(
    designs: Sequence[CompiledDesign], version: Ints, state: Floats
) -> Iterator[tuple[Mechanism, Ints, Floats]]:
    rows = np.flatnonzero(~np.isnan(state[:, :1]))
    for index, part in groups(version[rows]):
        mechanism, own = designs[index].mechanism, rows[part]
        yield mechanism, own, state[own, : len(mechanism.start(len(designs[index].arms)))]


def q_from(
    designs: Sequence[CompiledDesign], version: Ints, state: Floats, target: Floats
) -> Floats:
    """Each row's q, given its target."""
    q = np.array(target) if state.size else target
    for mechanism, rows, own in _restricted(designs, version, state):
        q[rows] = mechanism.shares(target[rows], own)
    return q


def q_range_from(
    designs: Sequence[CompiledDesign], version: Ints, state: Floats, target: Interval
) -> Interval:
    """Bounds on each row's q, given bounds on its target."""
    q = target.map(np.array) if state.size else target
    for mechanism, rows, own in _restricted(designs, version, state):
        bounds = mechanism.q_range(target[rows], own)
        q.low[rows], q.high[rows] = bounds.low, bounds.high
    return q
