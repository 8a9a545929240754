"""`kind = "blocks"`: permuted blocks, of fixed or random size."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trial_ledger.design import Design, require
from trial_replay.mechanisms import Mechanism, Sequences
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.numerics.block_places import places_left

MAX_PLACES = 1000
MAX_SIZES = 16


class Blocks(Mechanism):
    """q is the arm's share of the places left, over every block that may be under way."""

    description = "permuted blocks"
    restarts = True
    settles_q = True

    sizes: Annotated[
        list[Annotated[int, Field(ge=2, le=MAX_PLACES)]], Field(min_length=1, max_length=MAX_SIZES)
    ]
    rounding: Literal["systematic", "largest-remainder"] | None = None

    def check(self, design: Design) -> None:
        super().check(design)
        continuous = design.updates.when == "continuous" and design.allocation.rule != "fixed"
        require(not continuous, "mechanism.kind", "blocks", "not with continuous updates")

    def _layout(self) -> tuple[Ints, Ints]:
        lengths = [*self.sizes, max(self.sizes)]
        return np.repeat([*self.sizes, 0], lengths), np.concatenate([*map(np.arange, lengths)])

    def start(self, arms: int) -> Floats:
        size, used = self._layout()
        return np.append(((used == 0) & (size > 0)) / len(self.sizes), np.zeros(max(self.sizes)))

    def _each(self, target: Floats, state: Floats) -> tuple[Ints, Ints, Floats]:
        size, used = self._layout()
        run, at = np.nonzero(state[:, : len(size)])
        recent = state[run, len(size) :, None] == np.arange(target.shape[1])
        counts = (recent * (np.arange(max(self.sizes)) < used[at, None])[..., None]).sum(1)
        left = places_left(size[at].clip(1), target[run], counts) / (size - used).clip(1)[at, None]
        return run, at, state[run, at, None] * np.where(size[at, None] > 0, left, target[run])

    def q(self, target: Floats, state: Floats) -> Floats:
        run, _, each = self._each(target, state)
        return np.add.reduceat(each, np.flatnonzero(np.diff(run, prepend=-1)))

    def after(self, state: Floats, arm: Ints, target: Floats) -> Floats:
        size, used = self._layout()
        run, at, each = self._each(target, state)
        belief = np.zeros((len(arm), len(size)))
        belief[run, at] = each[np.arange(len(run)), arm[run]]
        belief[~belief.any(-1)] = size == 0
        belief = np.roll(belief / belief.sum(-1, keepdims=True), 1, -1)
        ended = belief[:, used == 0].sum(-1, keepdims=True)
        belief[:, used == 0] = ended * (size[used == 0] > 0) / len(self.sizes)
        return np.column_stack([belief, arm, state[:, len(size) : -1]])

    def states(self, sequences: Sequences) -> Floats:
        return self.shares(sequences.target, super().states(sequences))


KIND = Blocks
