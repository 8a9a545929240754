"""How far a mechanism let someone who knew the earlier arms foresee the next one."""

import numpy as np

from trial_replay.auditing.result import Predictability
from trial_replay.numerics.arrays import Floats, Ints, members
from trial_replay.replaying.engine import Replay

TIE = 1e-9


def predictability(replay: Replay) -> list[Predictability]:
    """The figures of each restricting mechanism, over the decisions that had a choice of arms."""
    if not replay.restricts:
        return []
    states, target, q = replay.states, replay.target, replay.q_from_arms
    has_choice = states.restricted & ((target > 0).sum(-1) > 1)
    return [
        Predictability(
            mechanism=states.mechanisms[index].in_words(),
            decisions=len(rows),
            forced=(q[rows].max(-1) > 1 - TIE).mean(),
            guessed=_guessed(q[rows], replay.trial.decisions.arm[rows]),
            expected=q[rows].max(-1).mean(),
            by_chance=target[rows].max(-1).mean(),
        )
        for index, rows in members(np.where(has_choice, states.index, -1))
        if index >= 0
    ]


def _guessed(q: Floats, arm: Ints) -> float:
    """The share of right guesses by someone who names the likeliest arm, with ties split."""
    likeliest = q >= q.max(-1, keepdims=True) - TIE
    return float((likeliest[np.arange(len(arm)), arm] / likeliest.sum(-1)).mean())
