"""Trials whose arithmetic is right, but which were not run as designed.

Each function gives None unless the fault took effect, and plainly beyond what honest trials do.
"""

from functools import partial
from itertools import pairwise
from math import sqrt
from random import Random

from scipy import stats

from .assigning import by_stratum, in_turn
from .faults import Fault
from .files import exports
from .habits import FREE_TEXTS, HABITS
from .plans import Plan, equal_plan, plan_where, separate_arms
from .records import FAIL, INCOMPLETE, NOT_PASS, Kind, Record
from .system import DAY
from .trials import Trial, Update

PLAIN_P = 1e-7  # A difference between arms that chance does not explain.


def _logged_plan(rng: Random, *, stopping: bool | None = None) -> Plan:
    """A long trial with recorded updates and, often, the ordinary delays to them."""
    plan = plan_where(
        rng,
        lambda plan: (
            plan.logs_updates
            and plan.size >= 200
            and plan.per_day <= 2
            and stopping in (None, "stopping" in plan.design)
        ),
    )
    if rng.random() < 0.5:
        HABITS["ordinary delays to updates"][1](rng, plan)
    return plan


def _from(first: int) -> range:
    return range(first, 10**9)


def _lateness(trial: Trial, update: Update, since: int) -> tuple[float, int]:
    """The days and the participants between a time and the update's taking effect."""
    people = trial.assigned_by(update.effective) - trial.assigned_by(since)
    return (update.effective - since) / DAY, people


def _late(rng: Random, *, stop: bool, within: bool) -> Record | None:
    plan = _logged_plan(rng, stopping=stop or None)
    if stop:
        separate_arms(rng, plan)
    days = rng.uniform(3, 60) if within else rng.uniform(0.3, 0.7) * plan.size / plan.per_day
    late_cutoff = plan.when != "recorded" and not stop and rng.random() < 0.3
    first = rng.choice([0, rng.randint(0, plan.size // 2)])
    span = rng.choice([_from(first), range(first, first + 60)])
    if isinstance(plan.when, list) and rng.random() < 0.5:  # No later update is then missing too.
        del plan.when[rng.randint(1, 3) :]
    trial = Trial(plan, rng, Fault("late", "cut-off" if late_cutoff else "effect", days, span))
    if not trial.updates or (stop and not trial.stopped):
        return None
    updates = trial.updates[-1:] if stop else trial.updates
    days, people = max(_lateness(trial, update, update.due) for update in updates)
    if not within:
        plain = days >= 75 and people >= max(60, len(trial.people) / 4)
        return Record(trial) if plain else None
    share = rng.uniform(0.2, 0.8)
    plan.design["updates"]["within"] = rng.choice(
        [f"{int(share * days)} days", int(share * people)]
    )
    return Record(trial) if share * days >= 1 and people >= 10 else None


def _known_between(trial: Trial, start: int, end: int) -> int:
    return sum(start < person.reports[0][0] <= end for person in trial.people if person.reports)


def _cutoff(rng: Random, *, receding: bool) -> Record | None:
    plan = _logged_plan(rng)
    back = rng.randint(5, 40) if receding else 0
    first = rng.randint(0, plan.size * 2 // 3)
    span = rng.choice([_from(first), range(first, first + plan.size // 3)])
    trial = Trial(plan, rng, Fault("cut-off", value=back, span=span))
    for earlier, later in pairwise(trial.updates):
        used = trial.assigned_by(later.effective) < len(trial.people) - 10
        arrived = _known_between(trial, earlier.effective, later.effective)
        if used and later.look.cutoff <= earlier.look.cutoff and arrived >= 20:
            return Record(trial)
    return None


def _updates_missing(rng: Random, *, ever_came: bool) -> Record | None:
    plan = _logged_plan(rng)
    first = rng.randint(50, plan.size // 2) if ever_came else 0
    trial = Trial(plan, rng, Fault("no-updates", span=_from(first)))
    if trial.stopped or bool(trial.updates) != ever_came:
        return None
    counts = [0, *(trial.assigned_by(update.effective) for update in trial.updates)]
    left = plan.size - counts[-1]
    if isinstance(plan.when, list):
        plain = any(first <= count <= plan.size - 100 for count in plan.when)
    else:
        plain = left >= max([120, *(3 * (b - a) for a, b in pairwise(counts))])
    return Record(trial) if plain else None


def _superseded_untimed(rng: Random) -> Record | None:
    plan = plan_where(rng, lambda plan: plan.logs_updates and plan.when != "recorded")
    plan.timed, plan.numbered, plan.names_update = False, True, True
    first = rng.randint(50, plan.size * 2 // 3)
    trial = Trial(plan, rng, Fault("superseded-update", "frozen", span=_from(first)))
    stale = sum(decision.faulty for decision in trial.decisions)
    return Record(trial) if stale >= max(80, len(trial.people) / 4) else None


def _held_back(rng: Random, *, for_good: bool) -> Record | None:
    plan = plan_where(rng, lambda plan: plan.size >= 150)
    arm = rng.choice(plan.design["arms"])
    days = 0 if for_good else round(max(30, 5 * plan.delay) * rng.uniform(1, 3))
    which = rng.choice(["bad", "bad", "good", "all"])
    value = {"arm": arm, "share": rng.choice([1, 1, 0.8, 0.6]), "days": days}
    plan.follow_up = rng.choice(["exponential", "fixed", "bad outcomes early"])
    trial = Trial(plan, rng, Fault("held-back", which, value))
    groups = [[p for p in trial.people if (p.arm == arm) == same] for same in (True, False)]
    if for_good:
        table = [
            [sum(bool(p.reports) == has for p in group) for has in (False, True)]
            for group in groups
        ]
        return Record(trial) if stats.fisher_exact(table, "greater").pvalue < PLAIN_P else None
    for high in (False, True):  # Like is compared with like.
        delays = [
            [p.reports[0][0] - p.time for p in group if p.reports and (p.reports[0][1] > 0) == high]
            for group in groups
        ]
        if all(delays) and stats.mannwhitneyu(*delays, alternative="greater").pvalue < PLAIN_P:
            return Record(trial)
    return None


def _no_outcomes(rng: Random) -> Record | None:
    plan = plan_where(rng, lambda plan: "stopping" not in plan.design)
    plan.missing = 1
    return Record(Trial(plan, rng))


def _order_gaps(rng: Random) -> Record:
    """Participants deleted so thoroughly that only their numbers are missed."""
    plan = plan_where(rng)
    plan.numbered = True
    record = Record(Trial(plan, rng))
    rows = record.folders[0].tables["assignments"]
    gaps, width = rng.choice([(1, rng.randint(1, 50)), (rng.randint(2, 40), 1)])
    for _ in range(gaps):
        for row in rows[rng.randrange(1, len(rows)) :]:
            row["order"] += width
    return record


def _forced(rng: Random) -> Record | None:
    plan = plan_where(rng, lambda plan: plan.own_columns and "stopping" not in plan.design)
    arms = plan.design["arms"]
    kept = rng.sample(arms, rng.choice([1, len(arms) - 1]))
    first = rng.randint(0, plan.size // 2)
    value = {"open": kept, "share": rng.choice([1, 1, 0.97])}
    trial = Trial(plan, rng, Fault("forced", value=value, span=_from(first)))
    closed = [set(decision.eligible) <= set(kept) for decision in trial.decisions[first:]]
    return Record(trial) if sum(closed) >= max(80, 0.95 * len(closed)) else None


def _over_enrolled(rng: Random) -> Record | None:
    plan = plan_where(rng)
    planned = plan.design["planned_size"] = int(plan.size / rng.uniform(1.07, 1.6))
    if isinstance(plan.when, list) and plan.when[-1] >= planned:
        return None
    trial = Trial(plan, rng)
    return Record(trial) if len(trial.people) > 1.06 * planned else None


def _follows_stratum(rng: Random) -> Record | None:
    plan = (
        equal_plan(rng) if rng.random() < 0.5 else plan_where(rng, lambda p: "strata" in p.design)
    )
    strata = plan.design.setdefault(
        "strata", ["north", "south", "east", "west"][: rng.randint(2, 4)]
    )
    arms = plan.design["arms"]
    favoured = dict(zip(strata[: rng.choice([1, 4, 4])], rng.sample(arms, len(arms)), strict=False))
    trial = Trial(plan, rng, choose=by_stratum(favoured, rng.choice([1, 1, 0.8, 0.6])))
    for stratum, arm in favoured.items():
        pairs = zip(trial.people, trial.decisions, strict=True)
        given = [(p.arm == arm, d.q.get(arm, 0)) for p, d in pairs if p.stratum == stratum]
        excess = sum(got - q for got, q in given)
        if excess > max(25, 7 * sqrt(sum(q * (1 - q) for _, q in given))):
            return Record(trial)
    return None


def _in_turn(rng: Random) -> Record:
    plan = equal_plan(rng)
    plan.size = rng.randint(60, 400)
    if rng.random() < 0.4:
        plan.rule.update(rule="power", gamma=0.5, epsilon=0.3)
        plan.design["records"]["draws"] = "exact"
    arms = plan.design["arms"]
    return Record(Trial(plan, rng, choose=in_turn(rng.sample(arms, len(arms)))))


def _undue_stop(texts: tuple[str, ...], rng: Random) -> Record | None:
    plan = _logged_plan(rng, stopping=True)
    plan.halt = (rng.randint(50, plan.size * 3 // 4), rng.choice(texts))
    plan.stop_text = "due"
    trial = Trial(plan, rng)
    if trial.stopped != plan.halt[1] or len(trial.people) > 0.9 * plan.size:
        return None
    system = trial.updates[-1].used[""]
    return Record(trial) if max(system.pi(system.evidence.active).values()) < 0.9 else None


def _restated(column: str, rng: Random) -> Record | None:
    """Two exports that differ in a few cells. Either may be the true one."""
    plan = plan_where(rng, lambda plan: plan.own_columns and plan.recorded != "assigned q")
    trial = Trial(plan, rng)
    folders = exports(trial) + exports(trial)
    rows = rng.choice(folders).tables["assignments"]
    for index in rng.sample(range(len(rows)), rng.choice([1, 1, 2, 5])):
        row, q = rows[index], trial.decisions[index].q
        low, high = min(q, key=q.__getitem__), max(q, key=q.__getitem__)
        if column == "arm":
            row["arm"] = rng.choice([arm for arm in q if arm != row["arm"]])
        elif q[high] - q[low] > 0.2:
            row[f"q_{low}"], row[f"q_{high}"] = row[f"q_{high}"], row[f"q_{low}"]
    return Record(trial, folders) if folders[0] != folders[1] else None


MISCONDUCT = {
    "late stop": Kind(partial(_late, stop=True, within=False), NOT_PASS),
    "late update": Kind(partial(_late, stop=False, within=False), NOT_PASS),
    "stop later than `within`": Kind(partial(_late, stop=True, within=True), FAIL),
    "update later than `within`": Kind(partial(_late, stop=False, within=True), FAIL),
    "frozen cut-off": Kind(partial(_cutoff, receding=False), NOT_PASS),
    "receding cut-off": Kind(partial(_cutoff, receding=True), NOT_PASS),
    "updates never come": Kind(partial(_updates_missing, ever_came=False), NOT_PASS),
    "updates cease": Kind(partial(_updates_missing, ever_came=True), NOT_PASS),
    "superseded update, no times": Kind(_superseded_untimed, NOT_PASS),
    "an arm's outcomes withheld": Kind(partial(_held_back, for_good=True), NOT_PASS),
    "an arm's outcomes delayed": Kind(partial(_held_back, for_good=False), NOT_PASS),
    "no outcomes": Kind(_no_outcomes, INCOMPLETE),
    "gaps in order": Kind(_order_gaps, NOT_PASS),
    "forced eligibility": Kind(_forced, NOT_PASS),
    "over-enrolment": Kind(_over_enrolled, NOT_PASS),
    "arm follows stratum": Kind(_follows_stratum, FAIL),
    "alternation or cycle": Kind(_in_turn, FAIL),
    "undue stop in free text": Kind(partial(_undue_stop, FREE_TEXTS), INCOMPLETE),
    "undue stop that claims a rule": Kind(partial(_undue_stop, ("superiority",)), FAIL),
    "re-import changes an arm": Kind(partial(_restated, "arm"), FAIL),
    "re-import changes q": Kind(partial(_restated, "q"), NOT_PASS),
}
