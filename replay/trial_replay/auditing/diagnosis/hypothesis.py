"""A hypothesis retells how some rows were computed. An inquiry tries it on a few that failed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trial_replay.arrays import Bools, Floats, Ints
from trial_replay.auditing.doubt import fits_as, fits_with_ties
from trial_replay.auditing.fit import HISTORY, Claim, Comparison, Link
from trial_replay.auditing.scope import Scope
from trial_replay.ties import Account

Retelling = Callable[[Account, Claim], tuple[Account, Claim]]


@dataclass(frozen=True)
class Hypothesis:
    cause: str
    text: str
    retell: Retelling

    def comparison(self, scope: Scope, rows: Ints) -> Comparison:
        account, claim = self.retell(scope.account(rows), scope.claim(rows))
        return Comparison(account.policies, account.cases(), claim, scope.tail)


@dataclass(frozen=True)
class Inquiry:
    scope: Scope
    link: Link
    probes: Ints
    """The failed rows that hypotheses are fitted to."""
    lenient: bool
    """Whether to allow for draws that the design does not declare."""

    def residuals(self, comparison: Comparison) -> Floats:
        """Square roots make Monte Carlo error about the same size at every probability."""
        recorded, expected = self.link.sides(comparison)
        if self.link is not HISTORY:
            recorded, expected = np.sqrt(recorded.clip(0)), np.sqrt(expected)
        return np.asarray(np.nan_to_num(recorded - expected))

    def misfit(self, comparison: Comparison) -> Floats:
        """For each row. It is a logarithm, so that rows with another fault do not outvote the rest."""
        return np.asarray(np.log((self.residuals(comparison) ** 2).sum(-1) + 1e-12))

    def loss(self, hypothesis: Hypothesis) -> float:
        return float(self.misfit(hypothesis.comparison(self.scope, self.probes)).sum())

    def explained(self, hypothesis: Hypothesis, rows: Ints) -> Bools:
        found = [np.zeros(0, dtype=bool)]
        for batch in self.scope.batches(rows):
            account, claim = hypothesis.retell(self.scope.account(batch), self.scope.claim(batch))
            claim = claim.assuming_draws() if self.lenient else claim
            fits = fits_as(self.scope, self.link, account, claim)
            if len(left := np.flatnonzero(~fits)):
                fits[left] = fits_with_ties(
                    self.scope, self.link, account[left], claim[left], budget=0
                )
            found.append(fits)
        return np.concatenate(found)

    def suspect_arms(self) -> list[int]:
        """The few arms whose records are furthest out."""
        squares = self.residuals(self.scope.comparison(self.probes)) ** 2
        by_arm = squares.reshape(-1, len(self.scope.trial.arms)).sum(0)
        return [int(arm) for arm in np.argsort(-by_arm)[:4]]


Family = Callable[[Inquiry], Iterator[Hypothesis]]


def recomputed(cause: str, text: str, change: Callable[[Account], Account]) -> Hypothesis:
    """The rows were written down as computed, but computed in another way."""
    return Hypothesis(cause, text, lambda account, claim: (change(account), claim))
