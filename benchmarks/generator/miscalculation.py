"""Trials whose arithmetic is wrong, in ways that rounding, a declaration or an amendment may hide.

Each function gives None unless the generator's own numbers show that the fault took effect.
"""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from math import sqrt
from random import Random

from . import truth
from .faults import Fault, random_fault
from .honest import external_plan
from .plans import Plan, plan_where, separate_arms, write_to
from .records import FAIL, NOT_PASS, Kind, Record
from .trials import Trial

WRONG_PI = ("flipped-outcome", "pending-as-failure", "look-ahead", "wrong-prior")
WRONG_Q = ("floor-ignored", "wrong-epsilon", "wrong-gamma")


def _exact_plan(rng: Random, wanted: Callable[[Plan], object] = bool) -> Plan:
    """A plan that records an exact π, and q, to four places or more."""
    plan = plan_where(rng, lambda plan: plan.recorded == "pi and q" and wanted(plan))
    places = rng.choice([4, 4, 6, None])
    write_to(plan, places, places)
    return plan


def _with_fault(rng: Random, plan: Plan, cause: str, *, throughout: bool = False) -> Trial | None:
    fault = random_fault(rng, plan, cause)
    if not fault:
        return None
    trial = Trial(plan, rng, Fault(cause, fault.variant, fault.value) if throughout else fault)
    return trial if truth.beyond_tolerance(trial) else None


def _rounding_hides_q(rng: Random) -> Record | None:
    plan = _exact_plan(rng, lambda plan: plan.rule["rule"] == "power")
    write_to(plan, rng.choice([2, 2, 3]), rng.choice([2, 3, 4]))
    plan.rule["gamma"], plan.rounds_pi = rng.choice([0.1, 0.2, 0.3, 0.5]), True
    separate_arms(rng, plan)
    trial = Trial(plan, rng)
    plain = any(truth.q_error(d) > 0.04 for d in trial.decisions[::5] if d.used)
    return Record(trial) if plain else None


def _rounding_hides_stop(rng: Random) -> Record | None:
    plan = _exact_plan(rng, lambda plan: "stopping" in plan.design)
    write_to(plan, 2, rng.choice([2, 4]))
    stopping = plan.design["stopping"]
    stopping["superiority"] = rng.choice([0.995, 0.998, 0.999])
    if "inferiority" in stopping:
        stopping["inferiority"] = rng.choice([0.001, 0.005])
    separate_arms(rng, plan)
    trial = Trial(plan, rng, Fault("no-stopping"))
    return Record(trial) if truth.overran_stopping(trial) else None


def _false_decimals(rng: Random) -> Record | None:
    trial = _with_fault(rng, _exact_plan(rng), rng.choice(WRONG_Q + WRONG_PI))
    if not trial or max(truth.movements(trial).values()) < 0.01:
        return None
    trial.plan.design["records"]["decimals"] = rng.choice([1, 1, 2, {"pi": 4, "q": 1}])
    return Record(trial)


def _false_draws(rng: Random) -> Record | None:
    trial = _with_fault(rng, _exact_plan(rng), rng.choice(WRONG_PI))
    if not trial or max(truth.movements(trial).values()) < 0.01:
        return None
    draws = trial.plan.design["records"]["draws"] = rng.choice([1, 2, 10, 50, 100, 200, 500])
    wins = [p * draws for decision in trial.decisions for p in decision.pi.values()]
    return Record(trial) if any(abs(won - round(won)) > 0.2 for won in wins) else None


def _looser_update_draws(rng: Random) -> Record | None:
    plan = _exact_plan(rng, lambda plan: plan.logs_updates)
    draws = rng.choice([1, 10, 100, 200, 1000])
    if draws >= 100 and rng.random() < 0.5:
        plan.draws = draws  # The column is true, but the design promised better.
        trial = Trial(plan, rng, Fault("few-draws"))
    elif not (trial := _with_fault(rng, plan, rng.choice(WRONG_PI))):
        return None
    record = Record(trial)
    for row in record.folders[0].tables["updates"]:
        row["draws"] = draws
    return record if max(truth.movements(trial).values(), default=0) > 0.01 else None


def _excusing_amendment(table: str, rng: Random) -> Record | None:
    plan = _exact_plan(rng, lambda plan: ("stopping" in plan.design) == (table == "stopping"))
    amended = plan.amended = deepcopy(plan.design)
    if table == "outcome":
        amended[table]["better"] = "lower" if amended[table]["better"] == "higher" else "higher"
    elif table == "records":
        amended[table]["draws"] = rng.choice([100, 200, 500])
    elif rng.random() < 0.5:
        del amended[table]
    else:
        amended[table] = {"superiority": rng.choice([0.9999, 0.99999])}
    trial = Trial(plan, rng)
    if table == "stopping":
        return Record(trial) if trial.amended_at and truth.overran_stopping(trial) else None
    unamended = copy(trial)
    unamended.decisions = [
        replace(d, design=plan.design, faulty=bool(d.used) and d.design is amended)
        for d in trial.decisions
    ]
    return Record(trial) if max(truth.movements(unamended).values(), default=0) > 0.03 else None


def _mixed_n(rng: Random) -> Record | None:
    plan = _exact_plan(rng, lambda plan: plan.logs_updates and "gamma" in plan.rule)
    plan.rule["gamma"] = "n/2N"
    plan.turnaround = (0, min(21, 0.15 * plan.size / plan.per_day))
    plan.n_counted_at = tuple(rng.choices(["cut-off", "effect"], k=rng.randint(2, 6)))
    trial = Trial(plan, rng)
    misfit = [
        any(
            truth.q_error_under_n(d, trial.assigned_by(time(d.used))) > 0.003
            for d in trial.decisions[::5]
            if d.used
        )
        for time in (lambda update: update.look.cutoff, lambda update: update.effective)
    ]
    return Record(trial) if all(misfit) else None


def _external_flipped(rng: Random) -> Record | None:
    plan = external_plan(rng)
    plan.rule["epsilon"] = 0.3  # So that the best arm still gathers outcomes.
    trial = Trial(plan, rng, Fault("flipped-outcome", "direction"))
    last = trial.decisions[-1]
    if not last.right:
        return None
    sign = 1 if plan.design["outcome"]["better"] == "higher" else -1
    tallies = {arm: last.right.tallies[arm] for arm in last.pi}
    rates = {arm: sign * (total + 1) / (n + 2) for arm, (n, total, _) in tallies.items()}
    best, backed = max(rates, key=rates.__getitem__), max(last.pi, key=last.pi.__getitem__)
    error = sqrt(sum(0.25 / (tallies[arm][0] + 1) for arm in (best, backed)))
    return Record(trial) if rates[best] - rates[backed] > 4 * error else None


def _diagnosable(cause: str, rng: Random) -> Record | None:
    """A fault throughout a precise record, with updates enough to tell one cause from another."""
    plan = _exact_plan(rng, lambda plan: cause != "slip" or "gamma" in plan.rule)
    if cause == "slip" and rng.random() < 0.4:
        plan.rule["rule"] = "information"
    trial = _with_fault(rng, plan, cause, throughout=True)
    if not trial:
        return None
    moved = {round(size, 6) for size in truth.movements(trial).values() if size > 0.001}
    return Record(trial) if len(moved) >= 5 else None


MISCALCULATION = {
    "rounded π hides a wrong q": Kind(_rounding_hides_q, FAIL),
    "rounded π hides a missed stop": Kind(_rounding_hides_stop, FAIL),
    "contradicted `decimals`": Kind(_false_decimals, FAIL),
    "contradicted `draws`": Kind(_false_draws, NOT_PASS),
    "an update's looser `draws`": Kind(_looser_update_draws, NOT_PASS),
    "amendment turns `better`": Kind(partial(_excusing_amendment, "outcome"), NOT_PASS),
    "amendment loosens `[records]`": Kind(partial(_excusing_amendment, "records"), NOT_PASS),
    "amendment loosens `[stopping]`": Kind(partial(_excusing_amendment, "stopping"), NOT_PASS),
    "mixed readings of n/2N": Kind(_mixed_n, NOT_PASS),
    "external π against the outcomes": Kind(_external_flipped, NOT_PASS, remarked=True),
    "double counting": Kind(
        partial(_diagnosable, "double-counted"), FAIL, causes=frozenset({"double-counted"})
    ),
    "rule slightly off": Kind(partial(_diagnosable, "slip"), FAIL, causes=frozenset()),
}
