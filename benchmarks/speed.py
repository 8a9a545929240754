"""Times every feature, through the command and the Python API, beside its peers.

    python benchmarks/speed.py [--sizes 1000 100000 1000000] [PART ...]

Times are wall-clock seconds, so run it on an idle machine. Work in Python happens in a process of
its own (speed_api.py), which keeps this one small: a command inherits its parent's peak memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
COMMAND = Path(sys.executable).with_name("trial-ledger")
BASE, TARGET_SIZE = "4 arms", 200_000


def process(*words, repeats=1, output=os.devnull):
    """The best time of a whole process, and its peak memory in MB."""
    times = []
    for _ in range(repeats):
        with Path(output).open("w") as stdout, tempfile.TemporaryFile("w+") as stderr:
            start = time.perf_counter()
            child = subprocess.Popen(list(map(str, words)), stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(child.pid, 0)
            times.append(time.perf_counter() - start)
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode not in (0, 1, 3):
                stderr.seek(0)
                sys.exit(f"{words}: {stderr.read()}")
    return min(times), usage.ru_maxrss / 1024


def in_python(task, *arguments):
    words = [sys.executable, HERE / "speed_api.py", task, json.dumps(arguments, default=str)]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def imported(scratch, workload, size):
    """A workload's folder and ledger, made once."""
    folder = scratch / f"{workload} {size}"
    ledger = Path(f"{folder}.db")
    if not folder.exists():
        in_python("write", folder, workload, size)
        process(COMMAND, "import", ledger, folder)
    return folder, ledger


def audits(scratch, sizes):
    heading(
        "π and q from arrays, then `audit` through the API and as a command: times the baseline's speed",
        "Trial", "Baseline µs", *(f"{size:,}" for size in sizes), "Peak MB",
    )  # fmt: skip
    for workload in in_python("workloads"):
        baseline, cells = in_python("baseline", workload), []
        for size in sizes:
            folder, ledger = imported(scratch, workload, size)
            command, memory = process(COMMAND, "audit", ledger, repeats=1 + 2 * (size < 10_000))
            times = [*in_python("decide_and_audit", folder, ledger), command]
            cells.append(
                " / ".join(
                    f"{baseline * size / each:.{int(baseline * size < 10 * each)}f}"
                    for each in times
                )
            )
            if workload != BASE:
                ledger.unlink()
        row(workload, f"{baseline * 1e6:.0f}", *cells, f"{memory:.0f}")


def targets(scratch, _):
    folder, ledger = imported(scratch, BASE, TARGET_SIZE)
    baseline, peer = in_python("baseline", BASE), in_python("bayesian_testing")
    heading(
        f"{TARGET_SIZE:,} decisions of a 4-arm binary trial", "Work", "µs a decision", "× baseline"
    )
    for work, seconds in {
        "5,000 NumPy draws (the baseline)": baseline,
        "`bayesian-testing`, 5,000 draws": peer,
        "π and q from arrays": in_python("decide_and_audit", folder, ledger)[0] / TARGET_SIZE,
        "`audit`, whole process": process(COMMAND, "audit", ledger, repeats=3)[0] / TARGET_SIZE,
    }.items():
        row(work, f"{seconds * 1e6:.1f}", f"{baseline / seconds:.1f}")


def features(scratch, sizes):
    found = {}
    process(COMMAND, "keygen", key := scratch / "key")
    for size in sizes:
        folder, ledger = imported(scratch, BASE, size)
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            work = Path(name)
            process(COMMAND, "log", ledger, "--jsonl", output=(lines := work / "events.jsonl"))
            by_api = in_python("features", folder, ledger, size, lines, key, work)
            for feature, words in {
                "import": [work / "imported.db", folder],
                "append": [work / "appended.db", lines],
                "verify": [ledger],
                "log": [ledger],
                "checkpoint": [ledger, "--key", key],
                "export": [ledger, work / "copy.db"],
                "audit": [ledger],
                "replay": [ledger],
                "explain": [ledger, f"P{size - 1}"],
                "report": [ledger, "-o", work / "report.html"],
                "whatif": [ledger, "--set", "allocation.gamma=1"],
                "estimate": [ledger],
                "outcome": [
                    work / "copy.db",
                    "P0",
                    "none",
                    "--reason",
                    "x",
                    "--known-at",
                    "2026-01-01T00:00",
                ],
            }.items():
                if feature not in by_api:
                    continue
                found.setdefault(feature, []).append(
                    (*process(COMMAND, feature, *words), by_api[feature])
                )
    heading(
        "Seconds as a command / through the API",
        "Feature",
        *(f"{size:,}" for size in sizes),
        "Peak MB",
    )
    for feature, runs in found.items():
        cells = [f"{command:.2f} / {api:.2f}" for command, _, api in runs]
        row(f"`{feature}`", *cells, *["not run"] * (len(sizes) - len(runs)), f"{runs[-1][1]:.0f}")


def start(scratch, _):
    ledger, design = scratch / "live.db", HERE.parent / "examples" / "ecmo" / "design.toml"
    process(COMMAND, "init", ledger, design, "--seed-file", seed := scratch / "seed")
    stack = "import numpy, sqlite_utils, typer; from pydantic import BaseModel"
    least = process(sys.executable, "-c", stack, repeats=15)[0]
    heading("Start-up, best of 15", "Process", "ms", "× the stack")
    row("importing NumPy, pydantic, sqlite-utils and Typer", f"{least * 1e3:.0f}", "1.00")
    for words in (
        ["--help"],
        ["verify", ledger],
        ["log", ledger],
        ["calc", design, "--counts", "0/1,1/1"],
        ["assign", ledger, "P1", "--seed-file", seed],
    ):
        seconds = process(COMMAND, *words, repeats=15)[0]
        row(f"`{words[0]}`", f"{seconds * 1e3:.0f}", f"{seconds / least:.2f}")


def script(name):
    def run(*_):
        print(flush=True)
        subprocess.run([sys.executable, HERE / name], check=True)

    return run


PARTS = {
    "targets": targets,
    "start": start,
    "store": script("store.py"),
    "simulate": script("simulate_speed.py"),
    "mechanisms": script("mechanisms.py"),
    "features": features,
    "audits": audits,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts or PARTS:
            PARTS[part](Path(folder), options.sizes)
