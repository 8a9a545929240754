"""Weighing all the alternatives: the evidence of a fault, and apart from it, of too even a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trial_replay.auditing.allocation.alternatives import group_biases, trial_biases
from trial_replay.auditing.allocation.blocks import Blocks, fitting_blocks
from trial_replay.auditing.allocation.evalue import Mixture, Term, log_total
from trial_replay.auditing.allocation.evenness import EVENING_OUT, allowing_for_evenness
from trial_replay.auditing.allocation.patterns import reused_draws, short_patterns
from trial_replay.auditing.allocation.quota import Waves, waves_of
from trial_replay.auditing.allocation.sequences import Assignments, Grouping, batches

BIASES, SHORT_PATTERNS, REUSED_DRAWS = 0.75, 0.23, 0.02
"""The weights of the families in the e-value for a fault."""
GROUPS = 0.35
"""The weight on groupings, if there are any. The rest is on the trial as one sequence."""
URNS, BLOCKS, QUOTAS = 0.4, 0.5, 0.1
"""The weights in the separate e-value for too even a sequence."""
LOG_TOO_EVEN = float(np.log(1250))
"""With the patterns that evenness explains, at most 0.1% of honest trials are called too even."""


@dataclass(frozen=True)
class Evidence:
    log_e: float
    """The e-value against draws from q, once evenness is allowed for."""
    fault: Term | None
    """What describes the fault best, if the e-value reaches the alarm."""
    too_even: Term | Blocks | Waves | None
    """What shows that the sequence is too even, if it is and there is no fault."""


def weigh(data: Assignments, groupings: Sequence[Grouping], log_alarm: float) -> Evidence:
    """The evidence against independent draws from q, in the trial and within each grouping."""
    evidence = _against_q(data, groupings, log_alarm)
    if evidence.fault:
        # Rounding small waves to whole people biases the counts, which a long trial shows.
        for grouping in (Grouping.whole_trial(len(data.arm)), *groupings):
            waves = waves_of(data, grouping)
            if waves and waves.log_e(data) >= LOG_TOO_EVEN and (rounded := waves.as_rounded(data)):
                allowed = _against_q(rounded, groupings, log_alarm)
                if not allowed.fault:
                    return Evidence(allowed.log_e, None, waves)
    return evidence


def _against_q(data: Assignments, groupings: Sequence[Grouping], log_alarm: float) -> Evidence:
    arms, trial = data.q.shape[1], Grouping.whole_trial(len(data.arm))
    shares = [1 - GROUPS * bool(groupings), *(GROUPS / len(groupings) for _ in groupings)]
    groupings = [trial, *groupings]
    biased: list[Term] = []
    patterned: list[Term] = []
    even: list[Term] = []
    for grouping, share in zip(groupings, shares, strict=True):
        biases = trial_biases(arms) if grouping is trial else group_biases(arms)
        mixtures = (
            Mixture(biases, grouping, share * BIASES, log_alarm),
            Mixture(short_patterns(arms), grouping, share * SHORT_PATTERNS, log_alarm),
            Mixture(reused_draws(data, grouping), grouping, share * REUSED_DRAWS, log_alarm),
            Mixture(EVENING_OUT, grouping, URNS / len(groupings), _log_too_even(log_alarm)),
        )
        for batch in batches(data, grouping):
            for mixture in mixtures:
                mixture.add(batch)
        for terms, mixture in zip((biased, patterned, patterned, even), mixtures, strict=True):
            terms += mixture.terms()
    explained = None
    if log_total(biased + patterned) >= log_alarm and (
        notable := [term for term in patterned if term.log_e > 0]
    ):
        explained, patterned = _strongest(notable), allowing_for_evenness(notable, data, groupings)
    if (log_e := log_total(biased + patterned)) >= log_alarm:
        # A bias makes patterns too, so a pattern is named only if it is much the stronger.
        halved = [replace(term, log_e=term.log_e / 2) for term in patterned]
        plain = log_total(biased) >= log_alarm
        return Evidence(log_e, _strongest(biased + (halved if plain else patterned)), None)
    return Evidence(log_e, None, _too_even(data, groupings, even, log_alarm) or explained)


def _log_too_even(log_alarm: float) -> float:
    return max(LOG_TOO_EVEN, log_alarm - float(np.log(2)))


def _too_even(
    data: Assignments, groupings: Sequence[Grouping], even: list[Term], log_alarm: float
) -> Term | Blocks | Waves | None:
    """The strongest sign of evenness, if all of them together are enough."""
    signs: list[tuple[float, Term | Blocks | Waves]] = [(term.log_e, term) for term in even]
    for grouping in groupings:
        if waves := waves_of(data, grouping):
            signs.append((waves.log_e(data) + np.log(QUOTAS / len(groupings)), waves))
    if (blocks := fitting_blocks(data, groupings)) and _nothing_beyond(blocks, data, log_alarm):
        signs.append((blocks.log_e + np.log(BLOCKS), blocks))
    if np.logaddexp.reduce([log_e for log_e, _ in signs]) < _log_too_even(log_alarm):
        return None
    # Blocks are the commonest method, so they are named unless another fits much better.
    return max(signs, key=lambda sign: sign[0] + np.log(20) * (sign[1] is blocks))[1]


def _strongest(terms: list[Term]) -> Term:
    return max(terms, key=lambda term: term.log_e)


def _nothing_beyond(blocks: Blocks, data: Assignments, log_alarm: float) -> bool:
    """Whether the decisions that the blocks do not cover look like independent draws."""
    # Blocks that are too weak to be named need no second look at the whole trial.
    if not blocks.burn_in_only or data.burn_in.all() or blocks.log_e < LOG_TOO_EVEN / 2:
        return True
    rest = replace(data, upper=np.where(data.burn_in, np.nan, data.upper))
    groupings = [blocks.grouping] * (len(blocks.grouping.levels) > 1)
    return weigh(rest, groupings, log_alarm).too_even is None
