"""Hypotheses that the outcomes were miscounted, or the arms mixed up."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed, viewed
from trial_replay.auditing.tolerance import Q, RecordedValues
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.history.clock import EARLIEST, Spans
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.knowledge import History
from trial_replay.history.trial import NONE, Outcomes, Trial
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.replaying.ties import Account, Distortion


def _distorted(cause: str, text: str, distort: Distortion, digits: float = 0) -> Hypothesis:
    return recomputed(cause, text, lambda account: replace(account, distort=distort), digits)


def from_outcomes(inquiry: Inquiry, cause: str, text: str, outcomes: Outcomes) -> Hypothesis:
    return _with_history(cause, text, History(replace(inquiry.context.trial, outcomes=outcomes)))


def _with_history(cause: str, text: str, history: History) -> Hypothesis:
    return recomputed(cause, text, lambda account: replace(account, history=history))


def flipped_outcome(inquiry: Inquiry) -> Iterator[Hypothesis]:
    trial, replay = inquiry.context.trial, inquiry.context.replay
    said = trial.design.outcome.better
    taken = "lower" if said == "higher" else "higher"
    designs = [
        compiled.replacing(higher_is_better=taken == "higher") for compiled in replay.designs
    ]
    text = f"{taken} outcomes taken as better, where the design says {said}"
    yield recomputed("flipped-outcome", text, lambda account: replace(account, designs=designs))
    if not trial.model.zero_or_one:
        return
    arms, flipped = np.arange(len(trial.arms)), partial(_distorted, "flipped-outcome")
    yield flipped("0 and 1 exchanged in every outcome", partial(_flip_all, arms >= 0))
    for arm in inquiry.suspect_arms:
        name, only = trial.arms[arm], arms == arm
        yield flipped(f"0 and 1 exchanged on arm {name}", partial(_flip_all, only), digits=0.5)
        for value in (0, 1):
            text = f"one outcome on arm {name} taken as {value} where the ledger has {1 - value}"
            yield flipped(text, partial(_flip_one, only, value), digits=1.5)


def _flip_all(arms: Bools, stats: SufficientStats, _: DataCuts) -> SufficientStats:
    return SufficientStats(stats.n, np.where(arms, stats.n - stats.total, stats.total))


def _flip_one(arm: Bools, value: int, stats: SufficientStats, _: DataCuts) -> SufficientStats:
    return SufficientStats(stats.n, (stats.total + arm * (2 * value - 1)).clip(0, stats.n))


def swapped_arms(inquiry: Inquiry) -> Iterator[Hypothesis]:
    """The labels may have been crossed in the record, in the outcomes, or between π and the rule."""
    arms, cause = inquiry.context.trial.arms, "swapped-arms"
    swap_record = _swap_q if inquiry.link is Q else _swap_pi_and_counts
    for one, other in combinations(sorted(inquiry.suspect_arms), 2):
        order, pair = np.arange(len(arms)), f"arms {arms[one]} and {arms[other]}"
        order[[one, other]] = other, one
        yield Hypothesis(cause, f"{pair} swapped", partial(swap_record, order), only_q=True)
        if inquiry.rests_on_outcomes:
            text = f"the outcomes of {pair} swapped"
            yield _distorted(cause, text, partial(_swap_stats, order))
        if inquiry.link is Q:
            text = f"the π of {pair} swapped"
            yield Hypothesis(cause, text, partial(_swap_into_rule, order), only_q=True)


def _swap_q(order: Ints, account: Account, claim: RecordedValues) -> tuple[Account, RecordedValues]:
    """Under "renormalise", arms are closed to the participant after the labels were crossed."""
    cuts = account.cuts
    late = np.array([each.renormalises for each in account.designs])[cuts.version, None]
    crossed = late & (cuts.active[:, order] == cuts.active).all(-1, keepdims=True)
    cuts = replace(cuts, eligible=np.where(crossed, cuts.eligible[:, order], cuts.eligible))
    q = replace(claim.q, value=claim.q.value[:, order])
    return replace(account, cuts=cuts), replace(claim, q=q)


def _swap_pi_and_counts(
    order: Ints, account: Account, claim: RecordedValues
) -> tuple[Account, RecordedValues]:
    pi = replace(claim.pi, value=claim.pi.value[:, order])
    return account, replace(claim, pi=pi, n=claim.n[:, order], total=claim.total[:, order])


def _swap_stats(order: Ints, stats: SufficientStats, _: DataCuts) -> SufficientStats:
    return stats[:, order]


def _swap_into_rule(
    order: Ints, account: Account, claim: RecordedValues
) -> tuple[Account, RecordedValues]:
    def crossed(compiled: CompiledDesign) -> CompiledDesign:
        def log_pi(stats: SufficientStats, among: Bools) -> Floats:
            return _crossed(compiled.log_pi(stats, among), among, order)

        return compiled.replacing(log_pi=log_pi)

    designs = list(map(crossed, account.designs))
    written = claim.pi.value
    pi = replace(claim.pi, value=_crossed(written, ~np.isnan(written), order))
    return replace(account, designs=designs), replace(claim, pi=pi)


def _crossed(cells: Floats, present: Bools, order: Ints) -> Floats:
    """Two arms' cells exchanged, in the rows that have both."""
    return np.where(present & present[:, order], cells[:, order], cells)


def pending_as_failure(inquiry: Inquiry) -> Iterator[Hypothesis]:
    trial = inquiry.context.trial
    if not trial.model.zero_or_one:
        return
    untimed, decisions = np.full(trial.size, EARLIEST), trial.decisions
    at_once, everyone = Spans(untimed, untimed), np.arange(trial.size)
    roll = Outcomes(decisions.origin, everyone, 0.0 * everyone, decisions.time, at_once, at_once)
    enrolled = History(replace(trial, outcomes=roll))

    def fill(limit: str, value: int, stats: SufficientStats, cuts: DataCuts) -> SufficientStats:
        n = enrolled.stats(replace(cuts, participants=getattr(cuts, limit))).n
        return SufficientStats(n, stats.total + value * (n - stats.n))

    for value in {0, int(trial.design.outcome.better == "lower")}:
        for limit in ("assigned", "participants"):
            text = f"outcomes that were still pending counted as {value}"
            yield _distorted("pending-as-failure", text, partial(fill, limit, value))


def double_counted(inquiry: Inquiry) -> Iterator[Hypothesis]:
    """Every outcome counted twice, one arm's twice, or corrections counted as further outcomes."""
    trial, doubled = inquiry.context.trial, partial(_distorted, "double-counted")
    arms = np.arange(len(trial.arms))
    yield doubled("every outcome counted twice", partial(_count_twice, arms >= 0))
    for arm in inquiry.suspect_arms:
        text = f"the outcomes of arm {trial.arms[arm]} counted twice"
        yield doubled(text, partial(_count_twice, arms == arm), digits=0.5)
    changes = inquiry.context.replay.history.changes
    if (~np.isnan(changes.old) & ~np.isnan(changes.new)).any():
        text = "each correction counted as a further outcome"
        yield _with_history("double-counted", text, _AppendedCorrections(trial, retracts=True))
        if np.isnan(changes.new).any():
            history = _AppendedCorrections(trial, retracts=False)
            yield _with_history("double-counted", f"{text}, and retractions ignored", history)


def _count_twice(arms: Bools, stats: SufficientStats, _: DataCuts) -> SufficientStats:
    times = 1 + arms
    spread = None if stats.spread is None else stats.spread * times
    return SufficientStats(stats.n * times, stats.total * times, spread)


class _AppendedCorrections(History):
    """A history in which a corrected value stays in beside the one that replaced it."""

    def __init__(self, trial: Trial, *, retracts: bool) -> None:
        super().__init__(trial)
        removed = np.where(np.isnan(self.changes.new) & retracts, self.changes.old, np.nan)
        self.changes = replace(self.changes, old=removed)
        self.amounts = self._amounts()


def pooled_strata(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def pool(cuts: DataCuts) -> DataCuts:
        return replace(cuts, stratum=np.full_like(cuts.stratum, NONE))

    if inquiry.context.trial.strata:
        yield viewed("pooled-strata", "one posterior for all strata together", pool)


def correction_ignored(inquiry: Inquiry) -> Iterator[Hypothesis]:
    outcomes = inquiry.context.trial.outcomes
    first, retracts = np.diff(outcomes.owner, prepend=NONE) != 0, np.isnan(outcomes.value)
    heeded = {
        "outcomes kept after they were retracted": ~retracts,
        "first values kept after they were corrected": first | retracts,
        "first values kept after they were corrected or retracted": first,
    }
    for text, kept in heeded.items():
        if not kept.all():
            yield from_outcomes(inquiry, "correction-ignored", text, outcomes[kept])
