"""Where a trial stands after the events so far. Only stored events ever change it."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from trial_ledger.admission import Admission
from trial_ledger.design import Design
from trial_ledger.errors import InputError, IntegrityError, shown
from trial_ledger.events import (
    Amendment,
    Assignment,
    Commitment,
    Event,
    Import,
    Opening,
    Outcome,
    Reveal,
    Stop,
    Update,
    Void,
)
from trial_ledger.merkle import Tree
from trial_ledger.stop_reasons import stop_reason
from trial_replay.designs import compile_design, outcome_check
from trial_replay.history.corrections import takes_effect
from trial_replay.live.cohort import ArmSums, Cohort, Participant, Report
from trial_replay.live.stamping import Clock
from trial_replay.numerics.arrays import Floats

_SCHEDULE_BLOCK = 1024
_UNDATED = datetime.min.replace(tzinfo=UTC)


class FrozenHistory(NamedTuple):
    """H as it stood at an update."""

    sums: ArmSums
    assigned: int
    update: str | None = None
    """The name of the update, if it is a recorded one."""


class DesignInForce:
    """A compiled design, with the event that brought it in."""

    def __init__(self, event: Opening | Amendment, arms: list[str]) -> None:
        self.event, self.compiled = event, compile_design(event.design, f"event {event.seq}", arms)
        self._block, self._due = -1, list[bool]()

    def updates_at(self, assigned: int) -> bool:
        """Whether an update falls due once so many have been assigned."""
        block, place = divmod(assigned, _SCHEDULE_BLOCK)
        if block != self._block:
            counts = block * _SCHEDULE_BLOCK + np.arange(_SCHEDULE_BLOCK)
            self._block, self._due = block, self.compiled.schedule.is_due(counts).tolist()
        return self._due[place]


class State:
    in_force: DesignInForce
    cohort: Cohort

    def __init__(self) -> None:
        self.tree, self.admission = Tree(), Admission(outcome_check)
        self._sequences: dict[str | None, tuple[int, Floats]] = {}
        """For each stratum, how many participants its mechanism has passed, and its state."""
        self.clock = Clock()
        self.commitment: str | None = None
        self.reveal: Reveal | None = None
        self._stops: dict[int, Stop | Update] = {}
        self._import = 0
        self.last_update: Update | None = None
        self.update_names: set[str] = set()
        self.dropped: set[str] = set()
        self._latest: FrozenHistory | None = None
        self._frozen: dict[str | None, FrozenHistory] = {}
        """The last update of everyone, under None, and any of single strata since."""

    @property
    def design(self) -> Design:
        return self.in_force.event.design

    @property
    def stop(self) -> Stop | Update | None:
        """The event that ended enrolment, if any."""
        return next(iter(self._stops.values()), None)

    @property
    def assigned(self) -> int:
        return len(self.cohort.in_order)

    @property
    def active(self) -> list[str]:
        return [arm for arm in self.design.arms if arm not in self.dropped]

    def participant(self, name: str) -> Participant:
        if name not in self.cohort.named:
            raise InputError(f"participant = {shown(name)}: nobody with this id was assigned")
        return self.cohort.named[name]

    def freeze(self, update: str | None = None) -> FrozenHistory:
        """H, were there an update now."""
        first = max(self.assigned - self.in_force.compiled.schedule.lag, 0)
        return FrozenHistory(self.cohort.sums_of(first), self.assigned, update)

    def frozen_for(self, stratum: str | None) -> FrozenHistory | None:
        """The H of the next decision, or None before the first update."""
        if self.in_force.updates_at(self.assigned):
            return self.freeze()
        return self._frozen.get(stratum, self._frozen.get(None)) if stratum else self._latest

    def mechanism_state(self, stratum: str | None) -> Floats:
        """The state of a stratum's mechanism after every arm given so far, as one row."""
        compiled = self.in_force.compiled
        done, state = self._sequences.get(stratum) or (
            0,
            compiled.mechanism.start(len(compiled.arms))[None],
        )
        for participant in self.cohort.in_order[done:]:
            if stratum in (None, participant.stratum):
                state = compiled.mechanism.after(
                    state, np.array([compiled.arms.index(participant.arm)])
                )
        self._sequences[stratum] = self.assigned, state
        return state

    def note(self, event: Event) -> None:
        if (type(event) is Opening) != (event.seq == 1):
            raise IntegrityError(event.seq, "a ledger must open with its design, and only once")
        self.admission.note(event)
        self.clock.note(event)
        if event.revises:
            self._note_revision(event, event.revises)
        elif type(event) is Assignment:
            self._note_assignment(event)
        elif type(event) is Outcome:
            self._note_outcome(event)
        elif type(event) is Update:
            self._note_update(event)
        elif type(event) is Void:
            self.cohort.void(self.participant(event.participant), event.seq)
        elif type(event) is Opening or type(event) is Amendment:
            self.in_force = DesignInForce(event, list(self.admission.arms))
            self.cohort = Cohort(self.in_force.compiled.model) if event.seq == 1 else self.cohort
            self._sequences.clear()
        elif type(event) is Stop:
            self._stops[event.seq] = event
        elif type(event) is Import:
            self._import = event.seq
        elif type(event) is Commitment:
            self.commitment = self.commitment or event.commitment
        elif type(event) is Reveal:
            self.reveal = self.reveal or event

    def _note_revision(self, event: Event, first: int) -> None:
        """A ledger that draws takes only revisions that change no decision."""
        if self.commitment:
            return
        event = event.model_copy(update={"seq": first})
        if type(event) is Outcome:
            self._note_outcome(event)
        elif type(event) is Update and stop_reason(event.stopped):
            self._stops[first] = event
        elif type(event) is Update:
            self._stops.pop(first, None)
        elif type(event) is Amendment and first == self.in_force.event.seq:
            self.in_force = DesignInForce(event, list(self.admission.arms))
            self.cohort = Cohort(self.in_force.compiled.model) if event.seq == 1 else self.cohort
            self._sequences.clear()

    def _note_assignment(self, event: Assignment) -> None:
        if event.decision:
            if self.in_force.updates_at(self.assigned):
                self._hold(self.freeze(), None)
            self._keep_only(event.decision.active)
        self.cohort.enrol(event.participant, event.seq, event.arm, event.stratum)

    def _note_outcome(self, event: Outcome) -> None:
        time = event.known_at or (self.commitment and event.recorded_at)
        known = self.clock.moment(time) if time else _UNDATED
        source = (self._import, event.file) if event.file else None
        report = Report(known, event.seq, event.value, event.observed_at, source)
        participant = self.participant(event.participant)
        reports = (*(each for each in participant.reports if each.seq != event.seq), report)
        latest = participant.in_force
        if not self.commitment:
            latest = max(reports)
        elif latest is None or takes_effect(
            event.v,
            is_earlier=known < latest.known,
            same_file=bool(source) and source == latest.source,
        ):
            latest = report
        self.cohort.report(participant, reports, latest)

    def _note_update(self, event: Update) -> None:
        self.last_update = event
        self.update_names.add(event.update)
        if stop_reason(event.stopped):
            self._stops[event.seq] = event
        if self.commitment:
            self._hold(self.freeze(event.update), event.stratum)
            self._keep_only(event.active or self.active)

    def _hold(self, frozen: FrozenHistory, stratum: str | None) -> None:
        if stratum is None:
            self._frozen.clear()
        self._frozen[stratum] = self._latest = frozen

    def _keep_only(self, active: list[str]) -> None:
        if len(active) < len(self.design.arms):
            self.dropped.update(arm for arm in self.design.arms if arm not in active)
