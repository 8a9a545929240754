"""Running a plan, one participant after another."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from .faults import NO_FAULT, Fault
from .plans import Plan
from .rules import EQUAL, Design, Evidence, Shares, normalised, start
from .system import DAY, Calculator, Look, Participant, tally

# Events of different kinds fall on different seconds modulo 4, so that full times never tie.
EFFECTIVE, ASSIGNED, KNOWN = 0, 1, 2


@dataclass(frozen=True)
class Update:
    name: str
    look: Look
    effective: int
    used: dict[str, Calculator]  # By stratum.
    right: dict[str, Evidence]  # What a sound system would have read.
    stopped: str


@dataclass(frozen=True)
class Decision:
    design: Design
    eligible: tuple[str, ...]
    span: tuple[str, ...]  # The arms that π is over.
    restricted: bool
    pi: Shares
    q: Shares
    used: Update | None
    right: Evidence | None  # None while q is `start`.
    faulty: bool


Chooser = Callable[[Random, Decision], str]


def draw_fairly(rng: Random, decision: Decision) -> str:
    return rng.choices(list(decision.q), list(decision.q.values()))[0]


class Trial:
    """A finished trial: its people, the decision about each, and its updates."""

    def __init__(
        self, plan: Plan, rng: Random, *faults: Fault, choose: Chooser = draw_fairly
    ) -> None:
        self.plan, self.design, self.faults = plan, plan.design, faults
        self.people: list[Participant] = []
        self.decisions: list[Decision] = []
        self.updates: list[Update] = []
        self.amended_at: int | None = None
        self._rng, self._sampler = rng, np.random.default_rng(rng.getrandbits(64))
        self._strata = plan.design.get("strata", [""])
        self._dropped: set[str] = set()
        time = 0
        for _ in range(plan.size):
            time = self._after(time + 8, 1 / plan.per_day, ASSIGNED)
            self._prepare(time)
            if self.updates and self.updates[-1].stopped:
                break
            stratum = rng.choice(self._strata)
            self.decisions.append(self._decide(stratum))
            self._enrol(Participant(time, stratum, choose(rng, self.decisions[-1])))

    def _after(self, time: int, mean_days: float, kind: int) -> int:
        return int(time + self._rng.expovariate(1 / mean_days) * DAY) // 4 * 4 + 4 + kind

    def _fault(self) -> Fault:
        return next((f for f in self.faults if len(self.people) in f.span), NO_FAULT)

    def _active(self) -> tuple[str, ...]:
        return tuple(arm for arm in self.design["arms"] if arm not in self._dropped)

    def _prepare(self, time: int) -> None:
        """Make any amendment and update that is due before the participant arriving now."""
        assigned, schedule = len(self.people), self.design["updates"]
        when, midnight = schedule["when"], time // DAY * DAY
        first_today = not self.people or self.people[-1].time < midnight
        if when == "recorded":
            waited = midnight - (self.updates[-1].effective if self.updates else 0)
            begun = assigned >= max(1, self.design["allocation"].get("burn_in", 0))
            if first_today and begun and waited >= self.plan.update_days * DAY:
                self._amend(midnight)
                self._update(Look(midnight - self._rng.randint(0, 2) * DAY - 1, assigned), midnight)
            return
        due = when == "continuous" or (
            assigned in when if isinstance(when, list) else assigned and assigned % when == 0
        )
        if due and (first_today or not self.plan.dates_only):
            self._amend(midnight if self.plan.dates_only else time - 1)
        if due:
            self._update(Look(time - 2, assigned, schedule.get("lag", 0)), time - 1)

    def _amend(self, time: int) -> None:
        if self.plan.amended and not self.amended_at and len(self.people) >= self.plan.size // 2:
            self.design, self.amended_at = self.plan.amended, time

    def _update(self, look: Look, effective: int) -> None:
        fault, used, right = self._fault(), {}, {}
        for stratum in self._strata:
            tallies = tally(self.people, look, stratum, self.design, NO_FAULT)
            right[stratum] = Evidence(tallies, look.assigned, self._active())
            if fault is not NO_FAULT:
                tallies = tally(self.people, look, stratum, self.design, fault)
            read = Evidence(tallies, look.assigned, self._active())
            used[stratum] = Calculator(self.design, read, fault, self.plan.draws, self._sampler)
        stopped = ""
        if "stopping" in self.design and not self._in_burn_in():
            stopped = self._judge(used[""])
            right[""] = Evidence(right[""].tallies, look.assigned, self._active())
        name = f"U{len(self.updates) + 1}"
        self.updates.append(Update(name, look, effective, used, right, stopped))

    def _judge(self, calculator: Calculator) -> str:
        """Drop the inferior arms, and give the reason to stop, if any."""
        stopping = self.design["stopping"]
        while True:
            pi = calculator.pi(self._active())
            inferior = [arm for arm, p in pi.items() if p < stopping.get("inferiority", 0) - EQUAL]
            if not inferior:
                superior = len(pi) == 1 or max(pi.values()) > stopping["superiority"] + EQUAL
                return "superiority" if superior else ""
            self._dropped.update(inferior)
            calculator.drop(inferior)

    def _in_burn_in(self) -> bool:
        return bool(len(self.people) < self.design["allocation"].get("burn_in", 0))

    def _update_used(self) -> Update:
        fault, latest = self._fault(), self.updates[-1]
        if fault.cause != "superseded-update":
            return latest
        older = self.updates[:-1]
        if fault.variant == "frozen":
            older = [each for each in self.updates if each.look.assigned < fault.span.start]
        comparable = older and all(
            (each.design, each.evidence.active) == (self.design, self._active())
            for each in older[-1].used.values()
        )
        return older[-1] if comparable else latest

    def _decide(self, stratum: str) -> Decision:
        active = eligible = self._active()
        if len(active) > 2 and self._rng.random() < self.plan.restricted:
            chosen = self._rng.sample(active, self._rng.randint(2, len(active) - 1))
            eligible = tuple(arm for arm in active if arm in chosen)
        span = active if self.design["allocation"].get("ineligible") == "renormalise" else eligible
        if not self.updates or self._in_burn_in():
            q = start(self.design, eligible)
            return Decision(
                self.design, eligible, span, eligible != active, {}, q, None, None, False
            )
        update = self._update_used()
        calculator = update.used[stratum]
        q = calculator.q(span)
        if not any(q[arm] for arm in eligible):  # Nobody is enrolled with no arm to go to.
            eligible = active
        faulty = update is not self.updates[-1] or calculator.fault.cause not in (
            "",
            "superseded-update",
        )
        return Decision(
            design=self.design,
            eligible=eligible,
            span=span,
            restricted=eligible != active,
            pi=calculator.pi(span),
            q=normalised({arm: q[arm] for arm in eligible}),
            used=update,
            right=self.updates[-1].right[stratum],
            faulty=faulty,
        )

    def _enrol(self, person: Participant) -> None:
        rng, plan = self._rng, self.plan
        self.people.append(person)
        if rng.random() < plan.missing:
            return
        normal, mean = self.design["outcome"]["model"] == "normal", plan.means[person.arm]
        value = round(rng.gauss(mean, 1), 2) if normal else float(rng.random() < mean)
        known = self._after(person.time, plan.delay, KNOWN)
        person.reports.append((known, value))
        if rng.random() < plan.corrected:
            changed = round(rng.gauss(mean, 1), 2) if normal else 1 - value
            later = self._after(known, 10, KNOWN)
            person.reports.append((later, None if rng.random() < 0.3 else changed))
