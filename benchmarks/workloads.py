"""Large simulated trials to time, with recorded π and q.

Outcomes become known a fixed number of participants late, so that many decisions can be made at
once. These trials come from the engine's own rules: they measure its speed, not its correctness.
"""

import json
from dataclasses import dataclass, field

import numpy as np

from trial_ledger.design import Design
from trial_replay.designs.compiled import CompiledDesign, RuleInputs
from trial_replay.models import SufficientStats
from trial_replay.replaying.csv_output import write_csv

NORMAL = {"model": "normal", "prior": {"mean": 0, "n": 1, "shape": 2, "scale": 1}}
START = np.datetime64("2020-01-01T00:00:00")


@dataclass(frozen=True)
class Workload:
    means: list[float] = field(default_factory=lambda: [0.3, 0.33, 0.36, 0.4])
    outcome: dict = field(default_factory=lambda: {"model": "binary"})
    allocation: dict = field(default_factory=lambda: {"gamma": 0.5, "floor": 0.05})
    strata: int = 0
    ineligible_share: float = 0.0
    stale_share: float = 0.0
    """The share of the trial, from its middle on, in which outcomes arrived twice as late."""

    @property
    def arms(self):
        return [chr(ord("A") + arm) for arm in range(len(self.means))]

    def design(self, size):
        return {
            "trial": "simulated",
            "arms": self.arms,
            "planned_size": size,
            "strata": [f"s{stratum}" for stratum in range(self.strata)],
            "outcome": self.outcome | {"better": "higher"},
            "allocation": {"rule": "power"} | self.allocation,
            "records": {"draws": "exact"},
        }


WORKLOADS = {
    "4 arms": Workload(),
    "2 arms": Workload([0.3, 0.32]),
    "16 arms": Workload(np.linspace(0.3, 0.4, 16).tolist(), allocation={"floor": 0.01}),
    "normal": Workload([0, 0.05, 0.1, 0.15], NORMAL),
    "normal, known sd": Workload(
        [0, 0.05, 0.1, 0.15], {"model": "normal", "sd": 1, "prior": {"mean": 0, "sd": 2}}
    ),
    "3 strata": Workload(strata=3),
    "eligibility": Workload(ineligible_share=0.2),
    "floor and cap": Workload(allocation={"floor": 0.1, "cap": 0.5}),
    "γ = 0.1, one far ahead": Workload([0.1, 0.2, 0.3, 0.9], allocation={"gamma": 0.1}),
    "normal, one far ahead": Workload([0, 0.3, 0.6, 2], NORMAL, {"gamma": 0.1, "floor": 0.1}),
    "failing, diagnosed": Workload([0.3, 0.3, 0.3, 0.3], stale_share=0.1),
}


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)


def run_trial(workload, size, delay, random):
    compiled, arms = (
        CompiledDesign(Design.model_validate(workload.design(size))),
        len(workload.means),
    )
    stratum = random.integers(0, max(workload.strata, 1), size)
    eligible = random.random((size, arms)) >= workload.ineligible_share
    eligible[np.arange(size), random.integers(0, arms, size)] = True
    arm, value, (pi, q) = np.zeros(size, int), np.zeros(size), np.zeros((2, size, arms))
    # n, total and squares among the first t participants, by stratum and arm.
    running = np.zeros((size + 1, 3, stratum.max() + 1, arms))
    for start in range(0, size, delay):
        rows = np.arange(start, min(start + delay, size))
        stale = (rows >= size / 2) & (rows < size * (0.5 + workload.stale_share))
        seen = running[(rows - delay * (1 + stale)).clip(0), :, stratum[rows]]
        n, total, squares = seen.transpose(1, 0, 2)
        evidence = SufficientStats(n, total, squares - total**2 / n.clip(1))
        log_pi = compiled.log_pi(evidence, eligible[rows])
        situation = RuleInputs(evidence, eligible[rows] | True, eligible[rows], rows, rows >= 0)
        pi[rows], q[rows] = np.exp(log_pi), compiled.target(situation, log_pi)
        arm[rows] = random.multinomial(1, q[rows] / q[rows].sum(1, keepdims=True)).argmax(1)
        means, binary = np.array(workload.means)[arm[rows]], workload.outcome["model"] == "binary"
        value[rows] = random.binomial(1, means) if binary else random.normal(means).round(4)
        gains = np.zeros((len(rows), *running.shape[1:]))
        gains[rows - start, :, stratum[rows], arm[rows]] = value[rows, None] ** np.arange(3)
        running[rows + 1] = running[start] + gains.cumsum(0)
    return stratum, eligible, arm, value, pi, q


def write_trial(folder, workload, size, seed=0):
    """One participant a minute, with π and q to six places."""
    delay, arms = int(np.clip(size // 100, 10, 1440)), np.array(workload.arms)
    stratum, eligible, arm, value, pi, q = run_trial(
        workload, size, delay, np.random.default_rng(seed)
    )
    folder.mkdir(parents=True)
    lines = [f"{key} = {toml(each)}\n" for key, each in workload.design(size).items()]
    (folder / "design.toml").write_text("".join(lines))
    people, seconds = [f"P{number}" for number in range(size)], 60 * np.arange(size)
    texts = {"participant": people, "assigned_at": (START + seconds).astype(str), "arm": arms[arm]}
    if workload.strata:
        texts["stratum"] = [f"s{each}" for each in stratum]
    if workload.ineligible_share:
        texts["eligible"] = ["|".join(arms[row]) for row in eligible]
    header = [*texts, *(f"{name}_{each}" for name in ("pi", "q") for each in arms)]
    with (folder / "assignments.csv").open("w") as file:
        write_csv(file, header, list(texts.values()), [pi.round(6), q.round(6)])
    with (folder / "outcomes.csv").open("w") as file:
        known = (START + seconds + 60 * delay + 30).astype(str)
        write_csv(file, ["participant", "known_at", "outcome"], [people, known], [value])
    return folder
