"""Reasons why a mismatch may be no fault: each finds the rows that some other reading would fit."""

from dataclasses import replace

import numpy as np

from trial_replay.arrays import Bools, Ints, groups
from trial_replay.auditing.fit import Claim, Comparison, Link, Q, band_of
from trial_replay.auditing.scope import Scope
from trial_replay.clock import HOUR, LATEST
from trial_replay.engine import Cases
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import Reading, Viewpoints
from trial_replay.models import Evidence
from trial_replay.ties import MAX_ORDERS, Account, Distortion, bounds_of, every_order, fewest_orders

ORDERS_BUDGET = 50_000
"""How many orders of tied outcomes one batch of rows may try, before bounds alone decide."""


def fits_as(
    scope: Scope, link: Link, account: Account, claim: Claim, cases: Cases | None = None
) -> Bools:
    return link.fits(Comparison(account.policies, cases or account.cases(), claim, scope.tail))


def fits_with_ties(
    scope: Scope, link: Link, account: Account, claim: Claim, budget: int = ORDERS_BUDGET
) -> Bools:
    """Whether each row fits with some of its tied outcomes in."""
    fits = np.zeros(len(claim.draws), dtype=bool)
    if not len(rows := np.flatnonzero(account.history.tied(account.views))):
        return fits
    fits[rows] = fits_as(scope, link, account[rows], claim[rows], account[rows].with_every_tie())
    if not len(rows := rows[~fits[rows]]):
        return fits
    part = account[rows]
    fits[rows] = link.fits(
        Comparison(part.policies, part.cases(), claim[rows], scope.tail, bounds_of(part))
    )
    # Bounds that are only estimates may not fail a row whose orders can all be tried.
    reads_data = link is Q and any(each.rule.data_term for each in account.policies)
    outside = rows[~fits[rows] & (reads_data or not account.history.binary)]
    rows, tries = np.append(outside, rows[fits[rows]]), []
    for row in rows[fewest_orders(account[rows]) <= MAX_ORDERS] if budget else ():
        if budget <= 0:
            break
        orders = every_order(account[row : row + 1])
        budget -= (
            20 + len(account.history.undated) // 5000 + (0 if orders is None else orders.shape[1])
        )
        tries += [] if orders is None else [(row, orders)]
    if tries:
        tried = np.concatenate([np.full(orders.shape[1], row) for row, orders in tries])
        cases = account[tried].cases(np.concatenate([orders for _, orders in tries], axis=1))
        fits[tried] = False
        fits[tried[fits_as(scope, link, account[tried], claim[tried], cases)]] = True
    return fits


def fits_in_some_order(scope: Scope, link: Link, account: Account, claim: Claim) -> Bools:
    return fits_as(scope, link, account, claim) | fits_with_ties(scope, link, account, claim)


def fits_a_fair_reading(scope: Scope, link: Link, rows: Ints) -> Bools:
    """Rows that follow from the step before them, or from the design read another sound way."""
    fits, views = np.zeros(len(rows), dtype=bool), scope.views[rows]
    at_update = views.update != NONE
    other_readings = [
        # Wrong counts are the `history` check's finding. π and q need only follow from them.
        (
            at_update & np.append(scope.wrong_counts[scope.size :], False)[views.update],
            views,
            _recorded_counts(scope),
        ),
        # An update made during burn-in may record the q that it will give afterwards.
        ((rows >= scope.size) & ~views.adaptive, replace(views, adaptive=at_update), None),
    ]
    for chosen, other, distort in other_readings:
        if len(part := np.flatnonzero(chosen & ~fits)):
            account = replace(scope.account(rows[part]), views=other[part])
            account = replace(account, distort=distort) if distort else account
            fits[part] = fits_as(scope, link, account, scope.claim(rows[part]))
    return fits


def _recorded_counts(scope: Scope) -> Distortion:
    def distort(evidence: Evidence, views: Viewpoints) -> Evidence:
        n, total = scope.trial.updates.n[views.update], scope.trial.updates.total[views.update]
        n = np.where(np.isnan(n), evidence.n, n).clip(0, 1e9)
        total = np.where(np.isnan(total), evidence.total, total)
        return Evidence(
            n, total.clip(0, n) if scope.replay.history.binary else total, evidence.spread
        )

    return distort


def fits_with_draws(scope: Scope, link: Link, rows: Ints) -> Bools:
    """The rows that fit only under draws that the design does not declare."""
    fits = scope.record.doubtful_draws[rows] != scope.record.draws[rows]
    if fits.any():
        comparison = scope.comparison(rows[fits])
        fits[fits] = link.fits(replace(comparison, claim=comparison.claim.assuming_draws()))
    return np.asarray(fits)


def fits_another_order(scope: Scope, link: Link, rows: Ints) -> Bools:
    account, claim = scope.account(rows), scope.claim(rows).assuming_draws()
    fits, update = fits_with_ties(scope, link, account, claim), account.views.update
    # A cut-off of 12:00 leaves an outcome at 12:00:40 on either side. A date takes in its whole day.
    known, cutoff = scope.replay.history.changes.known, scope.trial.updates.cutoff
    finest, grain = (
        (known.end - known.start)[known.stated].min(initial=HOUR),
        cutoff.end - cutoff.start,
    )
    coarse = np.append((grain > finest) & (grain < HOUR), False)[update]
    if len(part := np.flatnonzero(coarse & ~fits)):
        account = replace(account, views=replace(account.views, known_by=cutoff.start[update]))[
            part
        ]
        fits[part] = fits_in_some_order(scope, link, account, claim[part])
    return fits


def fits_another_design(scope: Scope, link: Link, rows: Ints) -> Bools:
    """Rows that fit if a design or update that ties with them in time came the other way round."""
    fits = np.zeros(len(rows), dtype=bool)
    readings: tuple[Reading, ...] = ("earliest", "latest")
    for reading in readings:
        if len(part := np.flatnonzero(scope.read_otherwise(rows, reading) & ~fits)):
            account = replace(scope.account(rows[part]), views=scope.views_if(reading)[rows[part]])
            claim = scope.claim(rows[part]).assuming_draws()
            fits[part] = fits_in_some_order(scope, link, account, claim)
    fits[~fits] = _fits_a_smaller_n(scope, link, rows[~fits])
    # With no time at all, a decision may fall under any design in between, too.
    untimed = np.append(~scope.trial.decisions.at.stated, False)[rows.clip(max=scope.size)]
    return np.asarray(fits | (untimed & scope.read_otherwise(rows, "latest")))


def _fits_a_smaller_n(scope: Scope, link: Link, rows: Ints) -> Bools:
    """Under γ = n/2N, those assigned on the day that an update took effect may not have counted."""
    views, fits = scope.views[rows], np.zeros(len(rows), dtype=bool)
    grows = np.array([policy.allocation.gamma == "n/2N" for policy in scope.replay.policies])
    began = np.append(scope.trial.updates.effective.start, LATEST)[views.update]
    doubt = (views.counted - scope.replay.timeline.assigned_before(began)) * grows[views.version]
    for fewer in range(1, min(doubt.max(initial=0), MAX_ORDERS) + 1) if link is Q else ():
        if len(part := np.flatnonzero((doubt >= fewer) & ~fits)):
            other = replace(views, counted=views.counted - fewer)[part]
            account, claim = (
                replace(scope.account(rows[part]), views=other),
                scope.claim(rows[part]),
            )
            fits[part] = fits_in_some_order(scope, link, account, claim.assuming_draws())
    return fits


def too_branched(scope: Scope, link: Link, rows: Ints) -> Bools:
    found = np.zeros(len(rows), dtype=bool)
    adaptive = np.flatnonzero(scope.views.adaptive[rows] & (link is Q))
    for version, part in groups(scope.views.version[rows[adaptive]]):
        allocation = scope.replay.policies[version].allocation
        if allocation.suspend_below or allocation.limits == "pin":
            found[adaptive[part]] = band_of(scope.comparison(rows[adaptive[part]])).unbounded
    return found
