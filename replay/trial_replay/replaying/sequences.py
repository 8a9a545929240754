"""A recorded trial's arms, run through its mechanisms: from each decision's target to its q."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from trial_replay.designs.compiled import CompiledDesign
from trial_replay.designs.sequencing import Sequencing, has_changed, sequencings
from trial_replay.history.trial import NONE
from trial_replay.mechanisms import Mechanism, Sequences
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, distinct_rows, members
from trial_replay.numerics.intervals import Interval
from trial_replay.replaying.restarts import best_restarts


@dataclass(frozen=True)
class MechanismStates:
    """The mechanism in force at each row, and its state. Where `index` is NONE, q is the target."""

    mechanisms: list[Mechanism]
    index: Ints
    state: Floats
    slack: Floats | None = None
    """How far each row's settled q may be out, since its target was read from a rounded record."""
    opening: Interval | None = None
    """Bounds on each row's target, by the first q of a sequence that has one target throughout."""

    @classmethod
    def none(cls, rows: int) -> Self:
        """For rows that are all drawn independently."""
        return cls([], np.broadcast_to(np.int64(NONE), rows), np.empty((rows, 0)))

    def __getitem__(self, rows: Any) -> "MechanismStates":
        slack = None if self.slack is None else self.slack[rows]
        opening = self.opening and self.opening[rows]
        return MechanismStates(self.mechanisms, self.index[rows], self.state[rows], slack, opening)

    def padded(self, rows: int) -> "MechanismStates":
        """The same, followed by rows at which q is the target."""
        state = np.pad(self.state, ((0, rows), (0, 0)), constant_values=np.nan)
        index = np.append(self.index, np.full(rows, NONE))
        slack = None if self.slack is None else np.pad(self.slack, (0, rows))
        opening = self.opening and self.opening.map(lambda end: np.pad(end, ((0, rows), (0, 0))))
        return MechanismStates(self.mechanisms, index, state, slack, opening)

    @property
    def restricted(self) -> Bools:
        """The rows whose q depends on the arms given before."""
        return np.asarray(self.index != NONE)

    def only(self, rows: Bools) -> "MechanismStates":
        """The same, with q as the target at all other rows."""
        return replace(self, index=np.where(rows, self.index, NONE))

    def q(self, target: Floats) -> Floats:
        """Each row's q, given its target."""
        q = np.array(target) if self.mechanisms else target
        for mechanism, rows, state in self._parts(target):
            q[rows] = state if mechanism.settles_q else mechanism.shares(target[rows], state)
        return q

    def q_range(self, target: Interval) -> Interval:
        """Bounds on each row's q, given bounds on its target."""
        q = target.map(np.array) if self.mechanisms else target
        for mechanism, rows, state in self._parts(target.low):
            if mechanism.settles_q:
                slack = 0.0 if self.slack is None else self.slack[rows, None] * (state > 0)
                bounds = Interval((state - slack).clip(0), (state + slack).clip(0, 1))
            else:
                own = target[rows]
                if opening := self.opening and self.opening[rows]:
                    own = Interval(*np.clip([own.low, own.high], opening.low, opening.high))
                bounds = mechanism.q_range(own, state)
            q.low[rows], q.high[rows] = bounds.low, bounds.high
        return q

    def _parts(self, target: Floats) -> Iterator[tuple[Mechanism, Ints, Floats]]:
        """Each mechanism with its rows, less any whose target is unknown."""
        if self.mechanisms:
            for index, rows in members(np.where(np.isnan(target[:, 0]), NONE, self.index)):
                if index != NONE:
                    state = self.state[rows]
                    yield self.mechanisms[index], rows, state[:, ~np.isnan(state[0])]


@dataclass(frozen=True)
class Arrivals(Columns):
    """What places each participant in a sequence, a row for each in the order of their draws."""

    version: Ints
    burn_in: Bools
    stratum: Ints
    levels: Ints
    """A code for the level of each of the trial's factors."""
    update: Ints | None = None
    """If given, a mechanism that restarts does so whenever this changes, whatever the target."""
    sequence: Ints | None = None
    """If given, rows that differ in this are never in one sequence, as in separate lists."""
    period: Ints | None = None
    """If given, a mechanism may or may not have restarted where this changes and the target need not."""


def run_mechanisms(
    designs: Sequence[CompiledDesign], factors: list[str], arrivals: Arrivals, record: Sequences
) -> tuple[MechanismStates, dict[str, Bools]]:
    """The states at each row of a record, and the rows whose columns break their mechanism."""
    parts, table = sequencings(designs, factors)
    index = table[arrivals.version, 1 * arrivals.burn_in]
    found, problems = [], dict[str, Bools]()
    opening = record.target_range and Interval(
        np.zeros(record.target.shape), np.ones(record.target.shape)
    )
    for number, part in enumerate(parts):
        margins = []
        for rows, sequences, optional in _sorted(part, arrivals, record, index == number):
            if optional.any():
                sequences, states = best_restarts(part.mechanism, sequences, optional)
            else:
                states = part.mechanism.states(sequences) if len(rows) else np.empty((0, 0))
            if opening and part.mechanism.restarts:
                own = sequences.opening_target()
                opening.low[rows], opening.high[rows] = own.low, own.high
            margins.append(states[np.argsort(rows)[index[np.sort(rows)] == number]])
            for find in (part.mechanism.problems, part.mechanism.improbable) if len(rows) else ():
                for words, wrong in find(sequences).items():
                    problems.setdefault(words, np.zeros(len(index), dtype=bool))[rows] |= wrong
        found.append(np.hstack(margins))
    state = np.full((len(index), max((each.shape[1] for each in found), default=0)), np.nan)
    for number, each in enumerate(found):
        state[index == number, : each.shape[1]] = each
    mechanisms = [part.mechanism for part in parts]
    return MechanismStates(mechanisms, index, state, opening=opening), problems


def _sorted(
    part: Sequencing, arrivals: Arrivals, record: Sequences, in_force: Bools
) -> Iterator[tuple[Ints, Sequences, Bools]]:
    """For each margin: its rows, their record sequence by sequence, and where a restart is optional."""
    for keys in part.keys(arrivals.stratum, arrivals.levels):
        apart = [] if arrivals.sequence is None else [arrivals.sequence]
        sequence = distinct_rows(*keys.T, *apart)[1]
        rows = np.argsort(sequence, kind="stable")
        fresh, optional = np.diff(sequence[rows], prepend=NONE) != 0, np.zeros(len(rows), bool)
        if part.mechanism.restarts:
            fresh[1:] |= ~in_force[rows[:-1]]
            for marker in (arrivals.burn_in, arrivals.update):
                fresh[1:] |= marker is not None and marker[rows[1:]] != marker[rows[:-1]]
            if arrivals.period is not None:
                optional[1:] = ~fresh[1:] & (np.diff(arrivals.period[rows]) != 0)
            target = record.target[rows]
            fresh[1:] |= has_changed(target[1:], target[:-1])
            rows, fresh, optional = (each[in_force[rows]] for each in (rows, fresh, optional))
        own, equal = record[rows], 1 / record.target.shape[1]
        yield rows, replace(own, first=fresh, target=np.nan_to_num(own.target, nan=equal)), optional
