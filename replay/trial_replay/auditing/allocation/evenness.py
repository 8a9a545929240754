"""Alternatives that even out the counts, and how much of a pattern they would account for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from trial_replay.auditing.allocation.alternatives import Alternative, Family, equally, tilted
from trial_replay.auditing.allocation.evalue import Term
from trial_replay.auditing.allocation.patterns import AVOIDANCES
from trial_replay.auditing.allocation.sequences import (
    PIECE,
    Assignments,
    Batch,
    Grouping,
    batches,
    step_logs,
)
from trial_replay.numerics.arrays import Floats

LEAST_SHARE = 0.05
"""The share of its q that an arm keeps, however far ahead it is. It gains at most the inverse."""
URNS = [Alternative("even", mass, lag=16 * mass) for mass in (2, 8, 50)]
COINS = [Alternative("even", odds, lag=PIECE) for odds in (2, 8)]
_MASSES = (1, 1.5, 2.5, 4, 8, 16, 40)
LASTING = [Alternative("even", mass, lag=int(32 * mass)) for mass in _MASSES]
PASSING = [Alternative("even", mass, lag=int(3 * mass)) for mass in _MASSES]
"""Blocks within sites that the record does not show are even only over a few decisions."""


def _excess(batch: Batch) -> Floats:
    """Each arm's count less its Σq, before each decision."""
    excess: Floats = np.zeros_like(batch.q)
    np.cumsum((batch.given - batch.q)[..., :-1], -1, out=excess[..., 1:])
    return excess


def _urn_ratios(batch: Batch, excess: Floats, urns: list[Alternative]) -> Iterator[Floats]:
    """r(A)/q(A) for r ∝ q − excess/mass, as in a mass-weighted urn that slowly forgets.

    The excess is measured from its mean over the last `lag` decisions, so that unfinished blocks
    and rounded quotas do not build up.
    """
    area, least, most = excess.cumsum(-1), LEAST_SHARE * batch.q, batch.q / LEAST_SHARE
    for urn in urns:
        r = area - urn.lag * excess
        r[..., urn.lag :] -= area[..., : -urn.lag]
        r *= 1 / (urn.lag * urn.strength)
        r += batch.q
        np.minimum(np.maximum(r, least, out=r), most, out=r)
        yield r.take(batch.cell) / (r.sum(0) * batch.chosen)


def _log_ratios(batch: Batch) -> Iterator[Floats]:
    excess = _excess(batch)
    yield step_logs(np.array(list(_urn_ratios(batch, excess, URNS))))
    yield tilted(batch, excess < -1e-6, [coin.strength for coin in COINS])


EVENING_OUT = Family(*equally(URNS + COINS), _log_ratios)


def allowing_for_evenness(
    terms: list[Term], data: Assignments, groupings: Sequence[Grouping]
) -> list[Term]:
    """The terms of patterns, each divided by the best that evening out does on the same decisions.

    Blocks and biased coins move on from recent arms, so that is always allowed for. They repeat
    themselves only by chance, so repetition is allowed for only as far as the rest of that phase
    of the sequence is even too. No method is credited with more than the smallest blocks are.
    """
    rows = [np.sort(term.rows) for term in terms]
    phases = []
    for term, own in zip(terms, rows, strict=True):
        whole = np.concatenate(term.sequences)
        same_phase = whole[data.burn_in[whole] == data.burn_in[own[len(own) // 2]]]
        phases.append(same_phase)
    explained, urns = np.zeros(len(terms)), LASTING + PASSING
    mild = [
        term.alternative.kind == "avoid" and term.alternative.strength > min(AVOIDANCES)
        for term in terms
    ]
    for grouping in groupings:
        # The last column takes the padding.
        logs = np.zeros((len(urns), len(data.arm) + 1), dtype=np.float32)
        for batch in batches(data, grouping):
            logs[:, batch.rows] = np.log(list(_urn_ratios(batch, _excess(batch), urns)))
        for index, (own, phase) in enumerate(zip(rows, phases, strict=True)):
            allowed = logs if mild[index] else logs[: len(LASTING)]
            # The even part may be only some of the window, such as a burn-in.
            running = allowed[:, own].cumsum(1)
            best = (running - np.fmin.accumulate(running, 1).clip(max=0)).max(1)
            if terms[index].alternative.kind == "repeat":
                best = np.minimum(best, allowed[:, phase].sum(1))
            explained[index] = max(explained[index], best.max())
    arms = data.q.shape[1]
    most = np.log(arms) - gammaln(arms + 1) / arms
    return [
        replace(term, log_e=term.log_e - min(allowed, most * len(own)))
        for term, own, allowed in zip(terms, rows, explained, strict=True)
    ]
