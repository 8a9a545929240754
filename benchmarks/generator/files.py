"""Writing a trial as the folder that `trial-ledger import` reads."""

import csv
import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from .plans import Plan
from .rules import Design, Shares
from .trials import Trial

Row = dict[str, Any]
FIRST_MIDNIGHT = datetime(2024, 1, 1)


def write_folder(trial: Trial, folder: Path) -> None:
    plan = trial.plan
    folder.mkdir(parents=True)
    _write_design(folder / "design.toml", plan.design)
    _write_table(folder / "assignments.csv", list(_assignments(trial)))
    _write_table(folder / "outcomes.csv", list(_outcomes(trial)))
    if plan.logs_updates:
        _write_table(folder / "updates.csv", list(_updates(trial)))
    if trial.amended_at:
        _write_design(folder / "amended.toml", trial.design)
        row = {"effective_at": _time(plan, trial.amended_at), "design": "amended.toml"}
        _write_table(folder / "amendments.csv", [row | {"reason": "simulated"}])


def participant_id(index: int) -> str:
    return f"P{index + 1:05}"


def _assignments(trial: Trial) -> Iterator[Row]:
    plan = trial.plan
    for index, (person, decision) in enumerate(zip(trial.people, trial.decisions, strict=True)):
        row: Row = {"participant": participant_id(index), "arm": person.arm}
        row["assigned_at"] = _time(plan, person.time)
        if person.stratum:
            row["stratum"] = person.stratum
        if decision.restricted:
            row["eligible"] = "|".join(decision.eligible)
        if plan.names_update and decision.used:
            row["update"] = decision.used.name + person.stratum
        if plan.recorded == "assigned q":
            row["q"] = _number(decision.q[person.arm], plan.decimals["q"])
        elif plan.own_columns or not decision.used:
            row |= _probabilities(plan, decision.pi, decision.q)
        yield row


def _outcomes(trial: Trial) -> Iterator[Row]:
    for index, person in enumerate(trial.people):
        for known, value in person.reports:
            yield {
                "participant": participant_id(index),
                "outcome": "" if value is None else f"{value:g}",
                "known_at": _time(trial.plan, known),
            }


def _updates(trial: Trial) -> Iterator[Row]:
    plan = trial.plan
    for update in trial.updates:
        for stratum, calculator in update.used.items():
            active, tallies = calculator.evidence.active, calculator.evidence.tallies
            row: Row = {"update": update.name + stratum}
            row["data_cutoff"] = _time(plan, update.look.cutoff)
            row["effective_at"] = _time(plan, update.effective)
            if stratum:
                row["stratum"] = stratum
            if "stopping" in plan.design:
                row |= {"active": "|".join(active), "stopped": update.stopped}
            if plan.logs_counts:
                row |= {f"n_{arm}": tallies[arm][0] for arm in active}
                row |= {f"sum_{arm}": f"{tallies[arm][1]:.10g}" for arm in active}
            q = {} if update.stopped else calculator.q(active)
            yield row | _probabilities(plan, calculator.pi(active), q)


def _probabilities(plan: Plan, pi: Shares, q: Shares) -> Row:
    written = {"pi and q": {"pi": pi, "q": q}, "q": {"q": q}}.get(plan.recorded, {})
    return {
        f"{name}_{arm}": _number(value, plan.decimals[name])
        for name, shares in written.items()
        for arm, value in shares.items()
    }


def _number(value: float, decimals: int | None) -> str:
    return repr(value) if decimals is None else f"{value:.{decimals}f}"


def _time(plan: Plan, seconds: int) -> str:
    time = FIRST_MIDNIGHT + timedelta(seconds=seconds)
    return (time.date() if plan.dates_only else time).isoformat()


def _write_table(path: Path, rows: list[Row]) -> None:
    if rows:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list({column: 0 for row in rows for column in row}))
            writer.writeheader()
            writer.writerows(rows)


def _write_design(path: Path, design: Design) -> None:
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in design.items()))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)
