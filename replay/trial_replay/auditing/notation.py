"""Finding how a record's last digits were arrived at, where plain rounding does not fit them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from trial_replay.auditing.agreement import DRAWS, Agreement, Compared, compare
from trial_replay.auditing.ambiguity import fits_with_ties
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.tolerance import (
    ORDINARY_SDS,
    PI,
    PI_ACCURACY,
    Q_ACCURACY,
    Link,
    Q,
    RecordedValues,
    is_malformed,
    q_limits,
)
from trial_replay.history.record import SECTIONS, SYMBOLS, UNDECLARED, Quantity
from trial_replay.history.rounding import Notation, Written
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Floats, Ints, any_arm, distinct_rows, spread

Notations = Mapping[tuple[Quantity, int], Notation]
"""By quantity and section. Those left out were rounded."""

LAST_DIGITS = (
    Notation.TRUNCATED,
    Notation.LAST_TAKES_REMAINDER,
    Notation.TRUNCATED | Notation.LAST_TAKES_REMAINDER,
    Notation.FIRST_TAKES_REMAINDER,
    Notation.LARGEST_REMAINDERS,
    Notation.LARGEST_TAKES_REMAINDER,
)
SAMPLE, MOST_CHANGES, ORDERS_TRIED = 48, 4, 2000
FAILURE = 10
"""How many doubts weigh as much as a failure."""


def with_best_notation(compared: Compared) -> Compared:
    """The comparison under the notation that the values bear out. A sample chooses, and all confirm."""
    context = compared.context
    if not _misfit(compared) or context.trial.live:
        return compared
    sample, chosen = _Sample(compared), dict[tuple[Quantity, int], Notation]()
    least = plain = sample.misfit(chosen)
    for _ in range(MOST_CHANGES if sample.may_be_notation() else 0):
        tried = [(sample.misfit(each), each) for each in sample.changes(chosen)] if least else []
        misfit, best = min(tried, key=lambda pair: pair[0], default=(least, chosen))
        if misfit >= least:
            break
        least, chosen = misfit, dict(best)
    if least > plain / 2 or not chosen:
        return compared
    pi, q = (_noted(getattr(context.record, each), each, chosen) for each in SYMBOLS)
    other = compare(
        AuditContext(context.replay, context.alpha, replace(context.record, pi=pi, q=q))
    )
    return other if _misfit(other) < _misfit(compared) else compared


def _misfit(compared: Compared) -> int:
    return FAILURE * len(compared.failed) + len(compared.in_doubt)


def _noted(written: Written, quantity: Quantity, notations: Notations) -> Written:
    codes = [notations.get((quantity, section), 0) for section in range(len(SECTIONS))]
    return replace(written, notation=np.array([*codes, 0], dtype=np.uint8)[written.section])


class _Sample:
    """Some rows that did not pass, and some of those that did, from every section."""

    def __init__(self, compared: Compared) -> None:
        self.context = context = compared.context
        unfit = np.zeros(len(context.has_q), dtype=bool)
        unfit[np.append(compared.failed, compared.in_doubt)] = True
        pi, q = context.record.pi, context.record.q
        kind = np.where(context.has_q, q.section, pi.section) * 2 + unfit
        kind[~(context.has_pi | context.has_q)] = NONE
        parts = [np.flatnonzero(kind == each) for each in range(2 * len(SECTIONS))]
        self.rows = np.sort(np.concatenate([_varied(context, part, SAMPLE) for part in parts]))
        self.unfit = unfit[self.rows]
        self.comparison = context.comparison(self.rows)
        claim = self.comparison.recorded
        self.sections = [
            (quantity, int(section))
            for quantity, written in zip(SYMBOLS, (claim.pi, claim.q), strict=True)
            for section in np.unique(written.section[self.unfit & written.present])
            if section != NONE
        ]

    def misfit(self, notations: Notations) -> float:
        """The sample's failures and doubts, weighed. Infinite if the notation breaks a sum."""
        claim = self.comparison.recorded
        pi, q = _noted(claim.pi, "pi", notations), _noted(claim.q, "q", notations)
        malformed = self._malformed(pi, q)
        if (malformed > self._malformed(claim.pi, claim.q)).any():
            return np.inf
        return FAILURE * int(malformed.sum()) + self._misfit(replace(claim, pi=pi, q=q))

    def may_be_notation(self) -> bool:
        """Whether far wider rounding, or rounding π first, would help. For most faults it does not."""
        claim, plain = self.comparison.recorded, self.misfit({})
        lost = np.log10(2 * len(self.context.trial.arms))
        pi, q = (replace(each, places=each.places - lost) for each in (claim.pi, claim.q))
        others = [each for each in self.changes({}) if max(each.values()) >= Notation.ONE_PLACE]
        wide = self._misfit(replace(claim, pi=pi, q=q))
        return wide <= plain / 2 or any(self.misfit(each) < plain for each in others)

    def changes(self, chosen: Notations) -> Iterator[Notations]:
        """Each notation for the whole record, for one quantity, and for one section."""
        of_pi = [each for each in self.sections if each[0] == "pi"]
        of_q = [each for each in self.sections if each[0] == "q"]
        kept = Notation.ONE_PLACE | Notation.ROUNDED_BEFORE_RULE
        spans = [self.sections, of_pi, of_q, *([each] for each in self.sections)]
        for span in dict.fromkeys(tuple(each) for each in spans if each):
            for notation in LAST_DIGITS:
                yield {**chosen, **{key: (chosen.get(key, 0) & kept) | notation for key in span}}
        everywhere: list[tuple[Quantity, int]] = [
            ("pi", section) for section in range(len(SECTIONS))
        ]
        one_place = [key for key in self.sections if self._has_one_place(*key)]
        additions = [(Notation.ONE_PLACE, keys) for keys in (one_place, *([k] for k in one_place))]
        additions.append((Notation.ROUNDED_BEFORE_RULE, everywhere if of_pi and of_q else []))
        for notation, keys in additions:
            if keys:
                yield {**chosen, **{key: chosen.get(key, 0) | notation for key in keys}}

    def _has_one_place(self, quantity: Quantity, section: int) -> bool:
        """Halves alone, or a fixed 0.4 and 0.6, are no sign of rounding."""
        written: Written = getattr(self.comparison.recorded, quantity)
        tenths = written.value[(written.section == section) & written.present].clip(0, 1) * 10
        cells = tenths[~np.isnan(tenths)]
        varied = len(np.unique(cells.round())) > 2 or (np.abs(tenths.sum(-1) - 10) > 0.5).any()
        return bool(varied and (np.abs(cells - cells.round()) < 1e-5).all())

    def _malformed(self, pi: Written, q: Written) -> Ints:
        context, rows = self.context, self.rows
        bad_pi = context.has_pi[rows] & is_malformed(pi, context.replay.span[rows], PI_ACCURACY)
        bad_q = context.has_q[rows] & is_malformed(q, context.cuts.eligible[rows], Q_ACCURACY)
        return np.asarray(1 * bad_pi + bad_q)

    def _misfit(self, claim: RecordedValues) -> float:
        context, total = self.context, 0
        for link, has in ((PI, context.has_pi & (not context.is_external)), (Q, context.has_q)):
            left = np.flatnonzero(
                has[self.rows] & ~link.fits(replace(self.comparison, recorded=claim))
            )
            total += len(left)
            doubtful = replace(self.comparison, recorded=claim.assuming_draws())[left]
            if (doubtful.recorded.draws != claim.draws[left]).any():
                kept = ~link.fits(doubtful)
                left, doubtful = left[kept], doubtful[kept]
            account = context.account(self.rows[left])
            tied = fits_with_ties(context, link, account, doubtful.recorded, ORDERS_TRIED)
            total += (FAILURE - 1) * int((~tied).sum())
        return total


def _varied(context: AuditContext, rows: Ints, most: int) -> Ints:
    """Evenly spaced rows, no two of which record the same numbers."""
    rows = spread(rows, 100 * most)
    cells = np.nan_to_num(np.hstack([context.record.pi.value[rows], context.record.q.value[rows]]))
    return spread(rows[np.sort(distinct_rows(*cells.T)[0])], most)


def without_disproved_draws(compared: Compared) -> Compared:
    """The comparison with no allowance for undeclared draws, if the record shows π to be exact.

    It does if many more rows match than could under the noise that the other rows would need.
    """
    context = compared.context
    if not any(_shows_no_draws(context, link, compared.links[link]) for link in (PI, Q)):
        return compared
    record = context.record
    doubtful = np.where(record.draws == UNDECLARED, UNDECLARED, record.doubtful_draws)
    return compare(
        AuditContext(context.replay, context.alpha, replace(record, doubtful_draws=doubtful))
    )


def _shows_no_draws(context: AuditContext, link: Link, agreement: Agreement) -> bool:
    if DRAWS not in agreement.in_doubt:
        return False
    rows = np.sort(np.append(agreement.passed, agreement.in_doubt[DRAWS]))
    rows = rows[context.record.draws[rows] == UNDECLARED]
    if link is Q:  # A q that follows from a recorded π says nothing of where that came from.
        rows = rows[~context.record.pi.present[rows]]
    rows = _varied(context, rows, 400)
    if not (missed := ~np.isin(rows, agreement.passed)).any():
        return False
    gap, sd, rounding = _against_noise(context, link, rows)
    needed = np.median(gap[missed] / sd[missed])
    chance = rounding / np.maximum(needed * sd, 1e-300)
    telling = chance < 0.1
    matches = int((telling & ~missed).sum())
    return matches > 0 and bdtrc(matches - 1, int(telling.sum()), chance[telling].max()) < 1e-9


def _against_noise(context: AuditContext, link: Link, rows: Ints) -> tuple[Floats, Floats, Floats]:
    """Each row's largest difference, its SD under the assumed draws, and its rounding."""
    comparison = context.comparison(rows)
    claim = comparison.recorded.assuming_draws()
    recorded, expected = link.sides(comparison)
    if link is PI:
        sd, written = np.sqrt(expected * (1 - expected).clip(0) / claim.draws[:, None]), claim.pi
    else:
        reach, written = q_limits(replace(comparison, recorded=claim), ordinary=True), claim.q
        # Near a threshold the band is wide though nearly every estimate gives the same q.
        sd = np.minimum(reach.high - expected, expected - reach.low) / ORDINARY_SDS
    sd = np.where(np.isnan(recorded), 0, sd)
    gap, rounding = np.nan_to_num(np.abs(recorded - expected)), written.rounding + Q_ACCURACY
    return gap.max(-1), sd.max(-1).clip(1e-12), rounding.max(-1) * any_arm(~np.isnan(recorded))
