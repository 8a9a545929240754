"""Times `simulate` and `whatif` against the 5,000-draw baseline, as whole processes on one worker.

    python benchmarks/simulate_speed.py [--reps 20000]

The baseline is charged only for the π of the design's own runs. The commands also run the balanced
design, the runs with no difference and, for `whatif`, the drift and fresh runs.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SCENARIO = "means = { A = 0.3, B = 0.35, C = 0.4, D = 0.5 }\n"
DESIGN = """
trial = "Speed"
arms = ["A", "B", "C", "D"]
planned_size = {size}
outcome = {{ model = "binary", better = "higher" }}
allocation = {{ rule = "power" }}
updates = {{ when = {when} }}
"""
CASES = [
    # name, participants, schedule, values of π in a trial, target
    ("1,000 participants, an update every 100", 1000, "100", 10, 20),
    ("300 participants, continuous", 300, '"continuous"', 300, 400),
]


def baseline_seconds(decisions: int = 2000) -> float:
    """CPU time for one π from 5,000 posterior draws."""
    rng = np.random.default_rng(0)
    alpha, beta = np.array([10.0, 16, 25, 70]), np.array([22.0, 29, 37, 70])
    start = time.process_time()
    for _ in range(decisions):
        np.bincount(rng.beta(alpha, beta, (5000, 4)).argmax(1), minlength=4)
    return (time.process_time() - start) / decisions


def command_seconds(*words: object) -> float:
    """CPU time of a whole process, start-up included."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, program = used(), Path(sys.executable).with_name("trial-ledger")
    subprocess.run([program, *map(str, words), "--workers", "1"], check=True, capture_output=True)
    return used() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=20_000)
    reps, baseline = parser.parse_args().reps, baseline_seconds()
    print(f"Baseline: {baseline * 1e6:.0f} µs for one π. {reps:,} runs of a 4-arm trial.\n")
    print("| Command | Trial | Seconds | × baseline | Target |\n|---|---|---|---|---|")
    for name, size, when, updates, target in CASES:
        with tempfile.TemporaryDirectory() as folder:
            scenario, design, ledger = (Path(folder, each) for each in ("s.toml", "d.toml", "l.db"))
            scenario.write_text(SCENARIO)
            design.write_text(DESIGN.format(size=size, when=when))
            command_seconds("simulate", scenario, design, "--reps", 1, "--save", ledger)
            for words in (
                ("simulate", scenario, design),
                ("whatif", ledger, "--set", "allocation.epsilon=0.2"),
            ):
                seconds = command_seconds(*words, "--reps", reps)
                ratio = baseline * updates * reps / seconds
                print(f"| `{words[0]}` | {name} | {seconds:.1f} | {ratio:.0f} | {target} |")


if __name__ == "__main__":
    main()
