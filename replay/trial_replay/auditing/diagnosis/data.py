"""Hypotheses that the outcomes were miscounted, or the arms mixed up."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from trial_replay.arrays import Floats, Ints
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.fit import Claim, Q
from trial_replay.clock import EARLIEST, Spans
from trial_replay.history.knowledge import History
from trial_replay.history.trial import NONE, Outcomes
from trial_replay.history.viewpoints import Viewpoints
from trial_replay.models import Evidence
from trial_replay.rules import Policy
from trial_replay.ties import Account, Distortion


def _distorted(cause: str, text: str, distort: Distortion) -> Hypothesis:
    return recomputed(cause, text, lambda account: replace(account, distort=distort))


def from_outcomes(inquiry: Inquiry, cause: str, text: str, outcomes: Outcomes) -> Hypothesis:
    history = History(replace(inquiry.scope.trial, outcomes=outcomes))
    return recomputed(cause, text, lambda account: replace(account, history=history))


def flipped_outcome(inquiry: Inquiry) -> Iterator[Hypothesis]:
    trial, policies = inquiry.scope.trial, []
    for policy in inquiry.scope.replay.policies:
        better = "lower" if policy.design.outcome.better == "higher" else "higher"
        outcome = policy.design.outcome.model_copy(update={"better": better})
        policies.append(Policy(policy.design.model_copy(update={"outcome": outcome}), trial.arms))
    text = f"{better} outcomes taken as better, where the design says {trial.design.outcome.better}"
    yield recomputed("flipped-outcome", text, lambda account: replace(account, policies=policies))
    if not inquiry.scope.replay.history.binary:
        return

    def flip(arms: Floats, most: float, evidence: Evidence, _: Viewpoints) -> Evidence:
        flipped = (
            evidence.n - evidence.total
            if most == np.inf
            else (evidence.total + most).clip(0, evidence.n)
        )
        return Evidence(evidence.n, np.where(arms, flipped, evidence.total))

    everyone = np.ones(len(trial.arms))
    if inquiry.link.name == "history":
        yield _distorted(
            "flipped-outcome", "0 and 1 exchanged in every outcome", partial(flip, everyone, np.inf)
        )
    for arm in inquiry.suspect_arms():
        only, name = 1.0 * (np.arange(len(trial.arms)) == arm), trial.arms[arm]
        yield _distorted(
            "flipped-outcome", f"0 and 1 exchanged on arm {name}", partial(flip, only, np.inf)
        )
        for step, (taken, held) in ((1, "10"), (-1, "01")):
            text = f"one outcome on arm {name} taken as {taken} where the ledger has {held}"
            yield _distorted("flipped-outcome", text, partial(flip, only, step))


def swapped_arms(inquiry: Inquiry) -> Iterator[Hypothesis]:
    arms = inquiry.scope.trial.arms

    def swap_record(order: Ints, account: Account, claim: Claim) -> tuple[Account, Claim]:
        if inquiry.link is Q:
            return account, replace(claim, q=replace(claim.q, value=claim.q.value[:, order]))
        pi = replace(claim.pi, value=claim.pi.value[:, order])
        return account, replace(claim, pi=pi, n=claim.n[:, order], total=claim.total[:, order])

    def swap_evidence(order: Ints, evidence: Evidence, _: Viewpoints) -> Evidence:
        return evidence[:, order]

    for one, other in combinations(sorted(inquiry.suspect_arms()), 2):
        order, pair = np.arange(len(arms)), f"arms {arms[one]} and {arms[other]}"
        order[[one, other]] = other, one
        yield Hypothesis("swapped-arms", f"{pair} swapped", partial(swap_record, order))
        yield _distorted(
            "swapped-arms", f"the outcomes of {pair} swapped", partial(swap_evidence, order)
        )


def pending_as_failure(inquiry: Inquiry) -> Iterator[Hypothesis]:
    trial = inquiry.scope.trial
    if not inquiry.scope.replay.history.binary:
        return
    everyone, untimed = np.arange(trial.size), np.full(trial.size, EARLIEST)
    at_once = Spans(untimed, untimed)
    roll = Outcomes(
        trial.decisions.origin,
        everyone,
        np.zeros(trial.size),
        trial.decisions.time,
        at_once,
        at_once,
    )
    enrolled = History(replace(trial, outcomes=roll))

    def fill(limit: str, value: int, evidence: Evidence, views: Viewpoints) -> Evidence:
        n = enrolled.evidence(replace(views, before=getattr(views, limit))).n
        return Evidence(n, evidence.total + value * (n - evidence.n))

    for value in {0, int(trial.design.outcome.better == "lower")}:
        for limit in ("assigned", "before"):
            text = f"outcomes that were still pending counted as {value}"
            yield _distorted("pending-as-failure", text, partial(fill, limit, value))


def pooled_strata(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def pool(account: Account) -> Account:
        return replace(
            account, views=replace(account.views, stratum=np.full_like(account.views.stratum, NONE))
        )

    if inquiry.scope.trial.strata:
        yield recomputed("pooled-strata", "one posterior for all strata together", pool)


def correction_ignored(inquiry: Inquiry) -> Iterator[Hypothesis]:
    outcomes = inquiry.scope.trial.outcomes
    first = np.diff(outcomes.owner, prepend=NONE) != 0
    if not first.all():
        yield from_outcomes(
            inquiry,
            "correction-ignored",
            "first values kept after they were corrected or retracted",
            outcomes[first],
        )
    for kept, text in (
        (~np.isnan(outcomes.value), "outcomes kept after they were retracted"),
        (first | np.isnan(outcomes.value), "first values kept after they were corrected"),
    ):
        if not kept.all() and (kept != first).any():
            yield from_outcomes(inquiry, "correction-ignored", text, outcomes[kept])
