"""Hypotheses that the right outcomes were used at the wrong time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trial_ledger.text import plural
from trial_replay.arrays import Floats, Ints
from trial_replay.auditing.diagnosis.data import from_outcomes
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, recomputed
from trial_replay.auditing.fit import Claim, Comparison, Q
from trial_replay.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, Spans
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import Viewpoints
from trial_replay.ties import Account

SCANNED_ROWS, SCANNED_STEPS = 12, 600
_UNITS = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second"), (1, "microsecond"))


def _viewed(cause: str, text: str, change: Callable[[Viewpoints], Viewpoints]) -> Hypothesis:
    return recomputed(cause, text, lambda account: replace(account, views=change(account.views)))


def _seeing(views: Viewpoints, other: Viewpoints) -> Viewpoints:
    """The same rows, with another point of view's history."""
    limits = ("before", "known_by", "maybe_before", "maybe_by", "assigned")
    return replace(views, **{name: getattr(other, name) for name in limits})


def look_ahead(inquiry: Inquiry) -> Iterator[Hypothesis]:
    scope, outcomes = inquiry.scope, inquiry.scope.trial.outcomes

    def ahead(ever: bool, everyone: bool, views: Viewpoints) -> Viewpoints:
        views = scope.replay.timeline.as_known_now(views) if ever else views
        return (
            replace(views, before=views.assigned, maybe_before=views.assigned)
            if everyone
            else views
        )

    pending = "pending outcomes used before they were known"
    retellings = {
        pending: partial(ahead, True, False),
        f"{pending}, of everyone assigned so far": partial(ahead, True, True),
        "the lag ignored": partial(ahead, False, True),
    }
    yield from (_viewed("look-ahead", text, change) for text, change in retellings.items())
    first = np.diff(outcomes.owner, prepend=NONE) != 0
    untimed = np.full(len(first), EARLIEST)
    earlier = {
        "outcomes used from when they were observed, before they were known": (
            outcomes.observed.stated & (not scope.trial.live),
            outcomes.observed,
        ),
        f"{pending}, with corrections on time": (
            first & (not first.all()),
            Spans(untimed, untimed),
        ),
    }
    for text, (rows, at) in earlier.items():
        if rows.any():
            known = Spans(
                np.where(rows, at.start, outcomes.known.start),
                np.where(rows, at.end, outcomes.known.end),
            )
            yield from_outcomes(inquiry, "look-ahead", text, replace(outcomes, known=known))


def superseded(inquiry: Inquiry) -> Iterator[Hypothesis]:
    scope = inquiry.scope
    if len(scope.trial.versions) > 1:

        def before_amendment(views: Viewpoints) -> Viewpoints:
            version = (views.version - 1).clip(0)
            listed = scope.replay.timeline.listed[version]
            return replace(
                views,
                version=version,
                active=views.active & listed,
                eligible=views.eligible & listed,
            )

        yield _viewed(
            "superseded-update", "the design as it was before its last amendment", before_amendment
        )
    if all(design.updates.when == "continuous" for design in scope.replay.timeline.designs):
        return
    previous = _previous_updates(inquiry)

    def step_back(steps: int, account: Account, claim: Claim) -> tuple[Account, Claim]:
        views = account.views
        for _ in range(steps):
            rows = np.where(
                views.update == NONE,
                (views.assigned - 1).clip(0),
                scope.size + previous[views.update],
            )
            rows = np.where((views.update != NONE) & (previous[views.update] == NONE), 0, rows)
            earlier = scope.views[rows]
            views = replace(
                _seeing(views, earlier),
                update=earlier.update,
                adaptive=views.adaptive & earlier.adaptive,
            )
        if inquiry.link is Q:
            claim = replace(claim, pi=scope.record.pi[rows])
        return replace(account, views=views), claim

    for steps, text in (
        (1, "the previous update still in use"),
        (2, "the update before last still in use"),
    ):
        yield Hypothesis("superseded-update", text, partial(step_back, steps))
        if steps == 1:
            yield Hypothesis("stale-data", "the previous update's data", partial(step_back, steps))


def _previous_updates(inquiry: Inquiry) -> Ints:
    """For each recorded update, the one before it in its stratum; and NONE for NONE."""
    last: dict[int, int] = {}
    previous = []
    for update, stratum in enumerate(inquiry.scope.trial.updates.stratum.tolist()):
        previous.append(last.get(stratum, NONE))
        last[stratum] = update
    return np.array([*previous, NONE])


@dataclass(frozen=True)
class _Axis:
    """A way to move a point of view through the trial."""

    place: Callable[[Viewpoints], Ints]
    moved: Callable[[Viewpoints, Ints], Viewpoints]
    steps: Ints
    """The places at which something changes."""
    units: tuple[tuple[int, str], ...]


def shifted(inquiry: Inquiry) -> Iterator[Hypothesis]:
    """Data that ran behind or ahead by a fixed amount, or that stuck at one point."""
    probes = inquiry.probes[:: -(-len(inquiry.probes) // SCANNED_ROWS)]
    for axis in _axes(inquiry):
        scans = [_scan(inquiry, axis, probe) for probe in probes]
        places = axis.place(inquiry.scope.views[probes])
        shift, unit, name = _best(
            [(steps - place, misfit) for (steps, misfit), place in zip(scans, places, strict=True)],
            axis,
        )
        amount = plural(abs(shift) // unit, name)
        cause, text = (
            ("stale-data", f"data {amount} stale")
            if shift < 0
            else ("look-ahead", f"data from {amount} ahead")
        )
        if shift:
            yield _viewed(cause, text, partial(_move, axis, shift, LATEST))
        stuck, _, name = _best(scans, axis)
        if stuck < places.max():
            clock = np.datetime_as_string(np.datetime64(stuck, "us"), "auto")
            when = clock if axis.units is _UNITS else f"{name} number {max(stuck, 0)}"
            yield _viewed(
                "stale-data",
                f"data that stopped arriving at {when}",
                partial(_move, axis, 0, stuck),
            )


def _move(axis: _Axis, shift: int, limit: int, views: Viewpoints) -> Viewpoints:
    return axis.moved(views, np.minimum(axis.place(views) + shift, limit))


def _axes(inquiry: Inquiry) -> Iterator[_Axis]:
    scope, at = inquiry.scope, inquiry.scope.replay.timeline.at
    known, everyone = scope.replay.history.changes.known, np.arange(scope.size + 1)

    def in_time(views: Viewpoints, time: Ints) -> Viewpoints:
        return replace(
            views, known_by=time, maybe_by=time + (views.maybe_by - views.known_by).clip(0, DAY)
        )

    def in_participants(views: Viewpoints, before: Ints) -> Viewpoints:
        before = before.clip(0, views.assigned)
        return replace(views, before=before, maybe_before=before)

    def in_decisions(views: Viewpoints, row: Ints) -> Viewpoints:
        row = row.clip(0, views.assigned).clip(0, scope.size - 1)
        before = (row - (views.assigned - views.before)).clip(0)
        return replace(
            views, before=before, maybe_before=before, known_by=at.start[row], maybe_by=at.end[row]
        )

    yield _Axis(lambda views: views.before, in_participants, everyone, ((1, "participant"),))
    if known.stated.any() and (scope.views.known_by[inquiry.probes] > EARLIEST).all():
        units = ((1, "event"),) if scope.trial.live else _UNITS
        yield _Axis(
            lambda views: views.known_by, in_time, np.unique(known.end[known.stated]), units
        )
        if scope.size:
            yield _Axis(lambda views: views.assigned, in_decisions, everyone, ((1, "decision"),))


def _scan(inquiry: Inquiry, axis: _Axis, row: int) -> tuple[Ints, Floats]:
    """One row's misfit from each place nearby, and from whole days or powers of two further off."""
    scope, place = inquiry.scope, axis.place(inquiry.scope.views[[row]])[0]
    here = int(np.searchsorted(axis.steps, place))
    near = axis.steps[max(here - SCANNED_STEPS, 0) : here + SCANNED_STEPS // 4]
    far = place - axis.units[0][0] * np.arange(366) if len(near) < len(axis.steps) else []
    places = np.unique(np.concatenate([near, far, [axis.steps[0] - 1]]).astype(np.int64))
    rows = np.full(len(places), row)
    account = scope.account(rows)
    account = replace(account, views=axis.moved(account.views, places))
    return places, inquiry.misfit(
        Comparison(account.policies, account.cases(), scope.claim(rows), scope.tail)
    )


def _best(scans: list[tuple[Ints, Floats]], axis: _Axis) -> tuple[int, int, str]:
    """The roundest of the places with the least total misfit, and the unit it is round in."""
    edges = np.unique(np.concatenate([places for places, _ in scans]))
    total = np.sum(
        [misfit[(np.searchsorted(places, edges, "right") - 1).clip(0)] for places, misfit in scans],
        axis=0,
    )
    best = np.append(total <= total.min() + 1e-3, False)
    first = int(best.argmax())
    after = first + int(best[first:].argmin())
    low, high = int(edges[first]), int(edges[after] - 1 if after < len(edges) else edges[-1])
    for unit, name in axis.units:
        nearest = round((low + high) / 2 / unit) * unit
        if low <= nearest <= high:
            break
    return nearest, unit, name
