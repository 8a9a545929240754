"""A hypothesis retells how some rows were computed. An inquiry tries it on a few that failed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trial_replay.auditing.ambiguity import fits_as, fits_with_ties
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.tolerance import (
    HISTORY,
    Comparison,
    Link,
    Q,
    RecordedValues,
    pi_as_recorded,
)
from trial_replay.history.data_cuts import DataCuts
from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.replaying.engine import Recomputed
from trial_replay.replaying.ties import Account

Retelling = Callable[[Account, RecordedValues], tuple[Account, RecordedValues]]
SUSPECTS = 4


@dataclass(frozen=True)
class Hypothesis:
    cause: str
    text: str
    retell: Retelling
    digits: float = 0
    """How much of it was chosen to suit the record, such as the digits of a fitted value."""
    only_q: bool = False
    """Whether it speaks of q alone, so that the recorded counts and π are no evidence against it."""
    far_fetched: bool = False
    """Whether a fitted value is of a size that hardly anyone would choose."""

    def comparison(self, context: AuditContext, rows: Ints) -> Comparison:
        account, claim = self.retell(context.account(rows), context.recorded(rows))
        return Comparison(account.designs, account.recomputed(), claim, context.tail)


AS_DESIGNED = Hypothesis("", "the design", lambda account, claim: (account, claim))


def recomputed(
    cause: str, text: str, change: Callable[[Account], Account], digits: float = 0
) -> Hypothesis:
    """The rows were written down as computed, but computed in another way."""
    return Hypothesis(cause, text, lambda account, claim: (change(account), claim), digits)


def viewed(
    cause: str, text: str, change: Callable[[DataCuts], DataCuts], digits: float = 0
) -> Hypothesis:
    """The rows were computed from another point of view."""
    return recomputed(cause, text, lambda old: replace(old, cuts=change(old.cuts)), digits)


@dataclass(frozen=True)
class Inquiry:
    context: AuditContext
    link: Link
    probes: Ints
    """The failed rows that hypotheses are fitted to."""
    lenient: bool = False
    """Whether to allow for draws that the design does not declare."""
    suspected: tuple[Hypothesis, ...] = ()
    """What explained an earlier link's failures, and so may explain this one's."""

    def residuals(self, hypothesis: Hypothesis, rows: Ints) -> Floats:
        """Without a row's tied outcomes or with them all, whichever is nearer to its record."""
        account, claim = hypothesis.retell(self.context.account(rows), self.context.recorded(rows))
        residuals = self.residuals_of(account, account.recomputed(), claim)
        if len(tied := np.flatnonzero(account.history.tied(account.cuts))):
            other = self.residuals_of(account, account[tied].with_every_tie(), claim[tied])
            nearer = self.squared(other) < self.squared(residuals[tied])
            residuals[tied[nearer]] = other[nearer]
        return residuals

    def residuals_of(self, account: Account, cases: Recomputed, claim: RecordedValues) -> Floats:
        """Each cell's record less its value in these cases, scaled as by `differences`."""
        comparison = Comparison(account.designs, cases, claim, self.context.tail)
        return self.differences(claim, *self.link.sides(comparison))

    def differences(self, claim: RecordedValues, recorded: Floats, expected: Floats) -> Floats:
        """Recorded less expected, on a scale where the noise is about the same at every probability.

        Rounding adds a variance of r²/3 and draws add p/draws, so √(p + draws·r²/3) evens it out.
        """
        if self.link is not HISTORY:
            claim = claim.assuming_draws()
            rounding = (claim.q if self.link is Q else claim.pi).rounding.max(-1)
            offset = np.where(self.shows_draws(claim), claim.draws * rounding**2 / 3, 1)[:, None]
            recorded, expected = np.sqrt(recorded.clip(0) + offset), np.sqrt(expected + offset)
        return np.asarray(np.nan_to_num(recorded - expected))

    def shows_draws(self, claim: RecordedValues) -> Bools:
        """The rows whose residuals include Monte Carlo error. A q from a recorded π has none."""
        return (claim.draws > 0) & ~(claim.pi.present & (self.link is Q))

    def squared(self, residuals: Floats) -> Floats:
        """Each row's squared error, which is not known more finely than the record is checked."""
        return np.asarray((residuals**2).sum(-1) + (0.1 if self.link is HISTORY else 1e-12))

    def errors(self, hypothesis: Hypothesis, rows: Ints) -> Floats:
        return self.squared(self.residuals(hypothesis, rows))

    def explained(self, hypothesis: Hypothesis, rows: Ints) -> Bools:
        context, found = self.context, [np.zeros(0, dtype=bool)]
        for batch in context.batches(rows):
            account, claim = hypothesis.retell(context.account(batch), context.recorded(batch))
            claim = claim.assuming_draws() if self.lenient else claim
            fits = fits_as(context, self.link, account, claim)
            if len(left := np.flatnonzero(~fits)):
                fits[left] = fits_with_ties(
                    context, self.link, account[left], claim[left], budget=0
                )
            found.append(fits)
        return np.concatenate(found)

    def is_likely(self, hypothesis: Hypothesis) -> bool:
        """Half of the probes are enough, since the rest may have another fault.

        Most hypotheses come no nearer to the record than the design does, which is quick to see.
        """
        nearer = self.errors(hypothesis, self.probes) < self.squared(self._as_designed)
        return bool(nearer.mean() >= 0.5 and self.explained(hypothesis, self.probes).mean() >= 0.5)

    @cached_property
    def _as_designed(self) -> Floats:
        return self.residuals(AS_DESIGNED, self.probes)

    @cached_property
    def suspect_arms(self) -> list[int]:
        """The few arms whose records are furthest out."""
        by_arm = (self._as_designed**2).reshape(-1, len(self.context.trial.arms)).sum(0)
        return [int(arm) for arm in np.argsort(-by_arm)[:SUSPECTS]]

    @cached_property
    def rests_on_outcomes(self) -> bool:
        """False for a q that follows from the recorded π alone, which no other data could mend."""
        if self.link is not Q:
            return True
        recorded, _ = pi_as_recorded(self.context.comparison(self.probes))
        return bool(self.context.q_rests_on_outcomes(self.probes, recorded).any())


Family = Callable[[Inquiry], Iterator[Hypothesis]]
