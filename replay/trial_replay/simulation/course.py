"""The course of a trial: everything about it that is the same in every run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trial_ledger.design import Allocation, Design, Schedule
from trial_replay.history.data_cuts import DataCuts, is_scheduled_update
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, distinct_rows, packed
from trial_replay.rules import RULES, Policy

SMALLEST_BATCH = 5
"""q counts as batched if most participants share theirs with a batch at least this large."""


@dataclass(frozen=True)
class Reports(Columns):
    """When outcomes enter the history (`sign` 1) and leave it (−1), in participants' order."""

    owner: Ints
    stratum: Ints
    time: Ints
    value: Floats
    """As reported in the recorded trial, if there is one."""
    sign: Floats


@dataclass(frozen=True)
class Course:
    policies: list[Policy]
    cuts: DataCuts
    """Each decision's, with the arms that are active unless a run's own stopping rule drops one."""
    open: Bools
    stratum: Ints
    """Each participant's, numbered from 0, whether or not the design uses it."""
    reports: Reports
    enrolment: int
    """The most that the design enrols. Anyone after that counts as given the selected arm."""
    start: int = 0
    """The first decision that is simulated."""

    @property
    def size(self) -> int:
        return len(self.stratum)

    @property
    def arms(self) -> list[str]:
        return self.policies[0].arms

    @property
    def last(self) -> Policy:
        return self.policies[int(self.cuts.version[-1])]

    @property
    def binary(self) -> bool:
        return self.last.design.outcome.model == "binary"

    @property
    def reference(self) -> int:
        """The arm that contrasts are against: the control, or else the first."""
        design = self.last.design
        return self.arms.index(design.control or design.arms[0])

    @cached_property
    def phase(self) -> Floats:
        """How far through the trial each participant comes, from 0 to 1."""
        return np.linspace(0, 1, self.size)

    def _of_each(self, by_version: list[bool] | list[int]) -> Ints:
        return np.asarray(np.array(by_version)[self.cuts.version])

    @cached_property
    def analysis(self) -> Bools:
        """The decisions before which [stopping] is judged: each update's first, after burn-in."""
        designs, cuts = [policy.design for policy in self.policies], self.cuts
        fresh = (np.diff(cuts.assigned, prepend=NONE) != 0) | (
            np.diff(cuts.update, prepend=NONE) != 0
        )
        due = cuts.assigned >= self._of_each([each.allocation.burn_in for each in designs])
        stops = self._of_each([each.stopping is not None for each in designs])
        return np.asarray(fresh & due & cuts.adaptive & stops)

    @cached_property
    def batch(self) -> Ints:
        """Participants who share one q get one number, rising with each batch's first member."""
        cuts, place = self.cuts, np.arange(self.size)
        moving = cuts.adaptive & self._of_each([_follows_updates(p.design) for p in self.policies])
        history = [moving * each for each in (cuts.participants, cuts.cutoff, cuts.assigned)]
        era = np.cumsum(self.analysis | (place == self.start) | (place == self.enrolment))
        inputs = (cuts.version, cuts.adaptive, packed(cuts.active), packed(self.open))
        first, kind = distinct_rows(era, self.stratum, *inputs, *history)
        return np.argsort(np.argsort(first))[kind]

    @cached_property
    def members(self) -> list[Ints]:
        """Each batch's participants."""
        order = np.argsort(self.batch, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.batch))[:-1])

    @cached_property
    def leaders(self) -> Ints:
        """Each batch's first participant."""
        return np.unique(self.batch, return_index=True)[1]

    @property
    def is_batched(self) -> bool:
        return bool(np.median(np.bincount(self.batch)[self.batch]) >= SMALLEST_BATCH)


def _follows_updates(design: Design) -> bool:
    """A q that ignores outcomes needs no batch for each decision of a continuous schedule."""
    return RULES[design.allocation.rule].uses_outcomes or design.updates.when != "continuous"


def planned_course(design: Design, stratum: Ints) -> Course:
    """A trial yet to be run, in which each outcome is known before the next participant comes."""
    size, place = len(stratum), np.arange(len(stratum))
    frozen = np.maximum.accumulate(np.where(is_scheduled_update(design, place), place, NONE))
    before, zeros = (frozen - design.updates.lag).clip(0), np.zeros(size, dtype=np.int64)
    every_arm = np.ones((size, len(design.arms)), dtype=bool)
    cuts = DataCuts(
        version=zeros,
        update=zeros + NONE,
        stratum=stratum if design.strata else zeros + NONE,
        participants=before,
        cutoff=zeros,
        most_participants=before,
        latest_cutoff=zeros,
        active=every_arm,
        eligible=every_arm,
        assigned=frozen.clip(0),
        counted=frozen.clip(0),
        adaptive=(frozen != NONE) & (place >= design.allocation.burn_in),
    )
    reports = Reports(place, stratum, zeros, np.zeros(size), np.ones(size))
    return Course([Policy(design)], cuts, every_arm, stratum, reports, size)


def balanced(design: Design) -> Design:
    """The same design with equal, fixed q. It keeps its analyses only if it can stop at them."""
    if design.stopping:
        allocation = Allocation(rule="fixed", burn_in=design.allocation.burn_in)
        return design.model_copy(update={"allocation": allocation})
    return design.model_copy(update={"allocation": Allocation(rule="fixed"), "updates": Schedule()})
