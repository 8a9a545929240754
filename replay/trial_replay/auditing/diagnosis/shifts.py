"""Hypotheses that the data ran behind or ahead by a fixed amount, or stuck at one point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trial_ledger.text import plural
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, viewed
from trial_replay.history.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Floats, Ints, spread

SCANNED_ROWS, STEPS_BACK, STEPS_AHEAD, UNITS_BACK = 12, 600, 150, 366
_CLOCK = {DAY: "day", HOUR: "hour", MINUTE: "minute", SECOND: "second", 1: "microsecond"}
Scan = tuple[Ints, Floats]
"""Places in rising order, and a row's misfit from each of them until the next."""


@dataclass(frozen=True)
class _Axis:
    """A way to move a point of view through the trial."""

    place: Callable[[DataCuts], Ints]
    moved: Callable[[DataCuts, Ints], DataCuts]
    steps: Ints
    """The places at which something changes."""
    units: dict[int, str]
    """Sizes and names, largest first."""

    def shifted(self, shift: int, limit: int, cuts: DataCuts) -> DataCuts:
        return self.moved(cuts, np.minimum(self.place(cuts) + shift, limit))

    def name_of(self, place: int) -> str:
        if self.units is _CLOCK:
            return str(np.datetime_as_string(np.datetime64(place, "us"), "auto"))
        return f"{self.units[1]} number {max(place, 0)}"


def shifted(inquiry: Inquiry) -> Iterator[Hypothesis]:
    probes = spread(inquiry.probes, SCANNED_ROWS)
    for axis in _axes(inquiry):
        scans = [_scan(inquiry, axis, probe) for probe in probes]
        places = axis.place(inquiry.context.cuts[probes])
        relative = [(at - own, misfit) for (at, misfit), own in zip(scans, places, strict=True)]
        for side in (-1, 1):
            shift, unit = _best(relative, axis, side)
            if (amount := side * shift // unit) > 0:
                size, digits = plural(amount, axis.units[unit]), 1 + np.log10(amount)
                cause = "stale-data" if side < 0 else "look-ahead"
                text = f"data {size} stale" if side < 0 else f"data from {size} ahead"
                yield viewed(cause, text, partial(axis.shifted, shift, LATEST), digits)
        stuck, _ = _best(scans, axis)
        if stuck < places.max():
            text = f"data that stopped arriving at {axis.name_of(stuck)}"
            digits = np.log10(len(axis.steps))
            yield viewed("stale-data", text, partial(axis.shifted, 0, stuck), digits)


def _axes(inquiry: Inquiry) -> Iterator[_Axis]:
    def unlagged(cuts: DataCuts) -> Ints:
        """Those whose outcomes would count, but for a recorded cut-off."""
        return np.where(cuts.update == NONE, cuts.participants, cuts.assigned)

    def in_participants(cuts: DataCuts, before: Ints) -> DataCuts:
        before = before.clip(0, cuts.assigned)
        return replace(cuts, participants=before, most_participants=before)

    def in_time(cuts: DataCuts, time: Ints) -> DataCuts:
        latest_cutoff = time + (cuts.latest_cutoff - cuts.cutoff).clip(0, DAY)
        return replace(
            in_participants(cuts, unlagged(cuts)), cutoff=time, latest_cutoff=latest_cutoff
        )

    def in_decisions(cuts: DataCuts, row: Ints) -> DataCuts:
        row = row.clip(0, cuts.assigned.clip(max=context.size - 1))
        cuts = in_participants(cuts, row - (cuts.assigned - cuts.participants))
        return replace(cuts, cutoff=at.start[row], latest_cutoff=at.end[row])

    context, at = inquiry.context, inquiry.context.replay.timeline.at
    known, everyone = context.replay.history.changes.known, np.arange(context.size + 1)
    yield _Axis(unlagged, in_participants, everyone, {1: "participant"})
    if known.stated.any() and (context.cuts.cutoff[inquiry.probes] > EARLIEST).all():
        units = {1: "event"} if context.trial.live else _CLOCK
        steps = np.unique(known.end[known.stated])
        yield _Axis(lambda cuts: cuts.cutoff, in_time, steps, units)
        yield _Axis(lambda cuts: cuts.assigned, in_decisions, everyone, {1: "decision"})


def _scan(inquiry: Inquiry, axis: _Axis, row: int) -> Scan:
    """From each step nearby, and from whole units further back.

    The misfit is a logarithm, so that rows with another fault do not outvote the rest.
    """
    place = axis.place(inquiry.context.cuts[[row]])[0]
    here = int(np.searchsorted(axis.steps, place))
    near = axis.steps[max(here - STEPS_BACK, 0) : here + STEPS_AHEAD]
    far = place - max(axis.units) * np.arange(UNITS_BACK if here > STEPS_BACK else 0)
    places = np.unique(np.concatenate([near, far, [axis.steps[0] - 1]]))
    rows = np.full(len(places), row)
    account = inquiry.context.account(rows)
    account = replace(account, cuts=axis.moved(account.cuts, places))
    residuals = inquiry.residuals_of(account, account.recomputed(), inquiry.context.recorded(rows))
    return places, np.log(inquiry.squared(residuals))


def _best(scans: list[Scan], axis: _Axis, side: int = 0) -> tuple[int, int]:
    """The roundest of the places with the least total misfit, and the unit that it is round in.

    With a `side`, only places of that sign are considered.
    """
    edges = np.unique(np.concatenate([places for places, _ in scans]))
    total = np.zeros(len(edges))
    for places, misfit in scans:
        total += misfit[(np.searchsorted(places, edges, "right") - 1).clip(0)]
    total[side * edges < 0] = np.inf
    best = np.append(total <= total.min() + 1e-3, False)
    first = int(best.argmax())
    after = first + int(best[first:].argmin())
    low, high = int(edges[first]), int(edges[after] - 1 if after < len(edges) else edges[-1])
    for unit in axis.units:
        nearest = round((low + high) / 2 / unit) * unit
        if low <= nearest <= high:
            break
    return nearest, unit
