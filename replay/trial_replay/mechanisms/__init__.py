"""Mechanisms: from the target, and the arms given so far, to q.

Each stratum has a sequence of its own, and so has each level of the factors in `within`. Each other
file here is one value of `[mechanism] kind`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trial_ledger.design import Design, require
from trial_replay.kinds import Kind, Kinds
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints
from trial_replay.numerics.intervals import Interval

TIE = 1e-9
"""Two figures this close count as equal."""


@dataclass(frozen=True)
class Sequences(Columns):
    """Recorded assignments, one whole sequence after another, a row for each."""

    first: Bools
    """The rows at which a sequence begins, or starts afresh."""
    arm: Ints
    target: Floats
    block: Ints | None = None
    """A code for each row's recorded block, or -1."""
    block_size: Ints | None = None
    """As recorded, or 0."""
    recorded_q: Interval | None = None
    """What each recorded q may have been before rounding. NaN where there is none."""
    target_range: Interval | None = None
    """Bounds on the target that the system had, if those are wider than `target` alone."""

    def target_bounds(self) -> Interval:
        """Bounds on each row's target, which always hold `target` itself."""
        bounds = self.target_range or Interval(self.target, self.target)
        low, high = np.fmin(bounds.low, self.target), np.fmax(bounds.high, self.target)
        return Interval(low.clip(0), high.clip(0, 1))

    def opening_target(self) -> Interval:
        """Bounds on each later row's target by its sequence's first recorded q, which is that target."""
        low, high = np.zeros(self.target.shape), np.ones(self.target.shape)
        if self.recorded_q:
            opening = self.recorded_q[np.flatnonzero(self.first)[np.cumsum(self.first) - 1]]
            # A cell that was written as one less the others has the rounding of them all.
            more = (opening.high - opening.low) / 2 * (self.target.shape[1] - 2)
            later = ~self.first
            low[later] = np.fmax(opening.low - more, 0)[later]
            high[later] = np.fmin(opening.high + more, 1)[later]
        return Interval(low, high)

    def counts_before(self) -> Floats:
        """How many of each arm its own sequence had given before each row: (rows, arms)."""
        given = 1.0 * (self.arm[:, None] == np.arange(self.target.shape[1]))
        before = given.cumsum(0) - given
        began = np.maximum.accumulate(self.first * np.arange(len(self.arm)))
        return np.asarray(before - before[began])


class Mechanism(Kind):
    """By default its state is each arm's count, and then a new mechanism needs only `q`."""

    restricts: ClassVar[bool] = True
    """Whether q depends on the arms given so far."""
    restarts: ClassVar[bool] = False
    """Whether it starts afresh after burn-in and at each new target. If not, it counts everyone."""
    runs_in_burn_in: ClassVar[bool] = True
    """If not, the burn-in draws independently, unless [mechanism.burn_in] says otherwise."""
    settles_q: ClassVar[bool] = False
    """Whether `states` gives each row's q itself, since the state would depend on the target."""

    within: list[str] = []
    """Factors, each of whose levels has a separate sequence."""

    def check(self, design: Design) -> None:
        """Raise ValueError unless `within` names factors of the design."""
        for factor in self.within:
            known = f"not one of the design's factors, {design.factors}"
            require(factor in design.factors, "mechanism.within", factor, known)
        ignored = "independent draws would ignore it"
        require(self.restricts or not self.within, "mechanism.within", self.within, ignored)

    def in_words(self) -> str:
        """Its description and its settings, as a phrase."""
        settings = [
            f"{key} = {value}"
            for key, value in self.model_dump(exclude_none=True).items()
            if value not in ([], {})
        ]
        return self.description + f" ({', '.join(settings)})".replace("'", "") * bool(settings)

    def margins(self, design: Design) -> list[list[str]]:
        """The sets of factors that it keeps a state for, at each level, within a sequence.

        `q` is given the states of the participant's own levels, side by side in this order.
        """
        return [[]]

    def start(self, arms: int) -> Floats:
        """One margin's state before its first participant: a vector."""
        return np.zeros(arms)

    def q(self, target: Floats, state: Floats) -> Floats:
        """The chance of each arm, or weights in proportion to it: (rows, arms)."""
        raise NotImplementedError

    def after(self, state: Floats, arm: Ints, target: Floats) -> Floats:
        """One margin's state in each row, once it has given an arm."""
        return np.asarray(state + (arm[:, None] == np.arange(state.shape[1])))

    def states(self, sequences: Sequences) -> Floats:
        """One margin's state before each recorded assignment: (rows, state)."""
        start = self.start(sequences.target.shape[1])
        if type(self).after is Mechanism.after:
            return np.asarray(start + sequences.counts_before())
        states = np.tile(start, (len(sequences.arm), 1))
        for row in np.flatnonzero(~sequences.first):
            last = slice(row - 1, row)
            states[row] = self.after(states[last], sequences.arm[last], sequences.target[last])
        return states

    def problems(self, sequences: Sequences) -> dict[str, Bools]:
        """The rows whose other columns break it, by words in the past tense for "1 assignment …"."""
        return {}

    def improbable(self, sequences: Sequences) -> dict[str, Bools]:
        """As `problems`, for what only all the sequences together can show."""
        return {}

    def shares(self, target: Floats, state: Floats) -> Floats:
        """`q` among the arms that the target allows. If that leaves none, it is the target."""
        weights = np.where(target == 0, 0.0, self.q(target, state))
        total = weights.sum(-1, keepdims=True)
        return np.asarray(np.divide(weights, total, out=np.array(target), where=total > 0))

    def q_range(self, target: Interval, state: Floats) -> Interval:
        """Bounds on q for every target in an interval, if an arm's q rises with its own share."""
        bounds = Interval(np.empty_like(target.low), np.empty_like(target.low))
        for bound, own, others in (
            (bounds.low, target.low, target.high),
            (bounds.high, target.high, target.low),
        ):
            for arm in range(own.shape[1]):
                corner = np.where(np.arange(own.shape[1]) == arm, own, others)
                corner /= corner.sum(-1, keepdims=True).clip(1e-300)
                bound[:, arm] = self.shares(corner, state)[:, arm]
        return bounds


def require_fixed_rule(design: Design, kind: str) -> None:
    """Raise ValueError unless the design's rule is the fixed one."""
    rule = design.allocation.rule
    require(rule == "fixed", "mechanism.kind", kind, f"needs rule = 'fixed', not {rule!r}")


def require_two_equal_arms(design: Design, kind: str) -> None:
    """Raise ValueError unless the target is a half for each of two arms throughout."""
    start, share = design.allocation.start or {}, design.allocation.control_share
    for holds, fault in (
        (len(design.arms) == 2, f"there are {len(design.arms)}"),
        (len(set(start.values())) < 2, f"allocation.start is {start}"),
        (share in (None, 0.5, "sqrt", "match"), f"allocation.control_share is {share}"),
    ):
        require(holds, "mechanism.kind", kind, f"needs two equal arms, but {fault}")
    require_fixed_rule(design, kind)


def own_and_others(target: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Each arm's count, and that of the other arms together. An arm with no target counts 0."""
    own = np.where(target > 0, counts, 0.0)
    return own, own.sum(-1, keepdims=True) - own


MECHANISMS = Kinds[Mechanism](__name__, "mechanism", "mechanism")
