"""H: the outcomes that a data cut held, built from the changes that outcome rows make."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trial_replay.history.clock import EARLIEST, TimeSpans
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.trial import NONE, Trial
from trial_replay.history.visible_sums import first_to_see, visible_sums
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, groups

Certainty = Literal["surely", "maybe"]


@dataclass(frozen=True)
class Changes(Columns):
    """Each outcome row that changed something. A value is NaN where there is no outcome."""

    row: Ints
    owner: Ints
    arm: Ints
    stratum: Ints
    known: TimeSpans
    old: Floats
    new: Floats


class History:
    """A trial's outcomes, ready to be summed over any data cut."""

    def __init__(self, trial: Trial) -> None:
        self.arms = len(trial.arms)
        self.changes = changes = _changes(trial)
        self.undated: Bools = changes.known.start == EARLIEST
        self.model = trial.model
        self._rows_of = dict(groups(changes.stratum)) | {NONE: slice(None)}
        self.centre: Floats = np.zeros(self.arms)
        for arm, rows in groups(changes.arm):
            self.centre[arm] = self.model.centre(changes.new[rows])
        self.amounts = self._amounts()
        """What each change adds to the running sums: (kinds, changes)."""

    def _amounts(self) -> Floats:
        values = np.array([self.changes.new, self.changes.old])
        gain = np.isnan(values[1]) - 1.0 * np.isnan(values[0])
        terms = np.nan_to_num(self.model.terms(values, self.centre[self.changes.arm]))
        if self.model.zero_or_one:  # Whole numbers add up exactly as they are.
            return np.array([gain, *(new - old for new, old in terms)])
        return np.array([gain, *(part for each in terms for part in _exactly_summable(each))])

    def stats_from(self, sums: Floats) -> SufficientStats:
        """The sufficient statistics, from sums of `amounts`."""
        terms = sums[1:] if self.model.zero_or_one else sums[1::2] + sums[2::2]
        return self.model.stats(sums[0], terms, self.centre)

    def possible(self, sums: Floats) -> Floats:
        """The nearest sums that some outcomes could have, for a correction taken out of turn."""
        n = np.maximum(sums[0], 0)
        return np.array([n, *(sums[1:].clip(0, n) if self.model.zero_or_one else sums[1:])])

    def stats(self, cuts: DataCuts) -> SufficientStats:
        """The sufficient statistics of the outcomes that each data cut surely held."""
        return self.stats_from(self.sums(cuts, self.amounts))

    def sums(self, cuts: DataCuts, amounts: Floats, certainty: Certainty = "surely") -> Floats:
        """`amounts` (kinds, changes) summed over what each data cut saw: (kinds, cuts, arms)."""
        sums = np.zeros((len(amounts), self.arms, len(cuts.participants))).transpose(0, 2, 1)
        time, before, by = self._clock(cuts, certainty)
        for stratum, rows in groups(cuts.stratum):
            own = self._rows_of.get(stratum, slice(0))
            keys, limits = (self.changes.owner[own], time[own]), (before[rows], by[rows])
            sums[:, rows] = visible_sums(
                keys, limits, self.changes.arm[own], amounts[:, own], self.arms
            )
        return sums

    def count(self, cuts: DataCuts, chosen: Bools, certainty: Certainty = "surely") -> Floats:
        """How many of the chosen changes each data cut saw."""
        if not chosen.any():
            return np.zeros(len(cuts.participants))
        return np.asarray(self.sums(cuts, 1.0 * chosen[None], certainty)[0].sum(-1))

    def tied(self, cuts: DataCuts) -> Floats:
        """How many changes each data cut may or may not have seen."""
        every = np.ones(len(self.undated), dtype=bool)
        return self.count(cuts, every, "maybe") - self.count(cuts, every)

    def seen_by(self, cut: DataCuts, certainty: Certainty = "surely") -> Bools:
        """The changes that a single data cut saw."""
        time, before, by = self._clock(cut, certainty)
        own = (self.changes.stratum == cut.stratum) | (cut.stratum == NONE)
        return np.asarray(own & (self.changes.owner < before) & (time < by))

    def greatest(self, cuts: DataCuts, values: Ints) -> Ints:
        """The greatest value among the changes that each data cut, or one before it, saw."""
        found = np.zeros(len(cuts.participants), dtype=np.int64)
        time, before, by = self._clock(cuts, "surely")
        for stratum, rows in groups(cuts.stratum):
            own = self._rows_of.get(stratum, slice(0))
            by_then = np.where(before[rows] > 0, by[rows], EARLIEST)  # No cut-off before an update.
            limits = np.maximum.accumulate(before[rows]), np.maximum.accumulate(by_then)
            arrivals = np.zeros(len(limits[0]) + 1, dtype=np.int64)
            np.maximum.at(
                arrivals, first_to_see((self.changes.owner[own], time[own]), limits), values[own]
            )
            found[rows] = np.maximum.accumulate(arrivals[:-1])
        return found

    def _clock(self, cuts: DataCuts, certainty: Certainty) -> tuple[Ints, Ints, Ints]:
        """A time for each change, and each data cut's limits on participants and on that time."""
        if certainty == "surely":
            return self.changes.known.end, cuts.participants, cuts.cutoff + 1
        return self.changes.known.start, cuts.most_participants, cuts.latest_cutoff


def _changes(trial: Trial) -> Changes:
    outcomes, decisions = trial.outcomes, trial.decisions
    follows = ~outcomes.is_first
    old = np.where(follows, np.roll(outcomes.value, 1), np.nan)
    # With no time, an outcome is known as soon as its participant counts at all.
    end = np.where(outcomes.known.stated, outcomes.known.end, EARLIEST)
    # A row was known by the time its correction was, however coarse its own time.
    while len(late := np.flatnonzero(follows[1:] & (end[:-1] > end[1:]))):
        end[late] = end[late + 1]
    changes = Changes(
        row=np.arange(len(old)),
        owner=outcomes.owner,
        arm=decisions.arm[outcomes.owner],
        stratum=decisions.stratum[outcomes.owner],
        known=TimeSpans(outcomes.known.start, end),
        old=old,
        new=outcomes.value,
    )
    same = (old == outcomes.value) | (np.isnan(old) & np.isnan(outcomes.value))
    return changes[~same] if same.any() else changes


def _exactly_summable(new_and_old: Floats) -> tuple[Floats, Floats]:
    """new − old, split into a coarse part whose sums never round, and a small remainder.

    So a wild value that is later corrected leaves no trace in the sums after it.
    """
    grid = 2.0 ** (np.ceil(np.log2(max(np.abs(new_and_old).sum(), 1e-200))) - 51)
    coarse = np.round(new_and_old / grid) * grid
    fine = new_and_old - coarse
    return coarse[0] - coarse[1], fine[0] - fine[1]
