"""How often the audit raises a false alarm, misses a fault, or names the wrong cause.

Run `python -m benchmarks.audit_study`. Every trial is simulated, from a seed that names it.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import mean

from scipy import stats

from benchmarks.generator import truth
from benchmarks.generator.assigning import DEPARTURES, plain_plan
from benchmarks.generator.faults import CAUSES, random_fault
from benchmarks.generator.files import write_folder
from benchmarks.generator.plans import random_plan
from benchmarks.generator.trials import Trial
from trial_replay.auditing import Audit, Finding, audit
from trial_replay.intake import import_folder

ALPHA = 0.001
SIZES = (200, 1000)


@dataclass(frozen=True)
class Case:
    """What the audit made of one trial."""

    seed: str
    verdict: str
    findings: list[Finding]
    """Less those that `pin` earns by ending outside its limits, as it is designed to."""
    should_pass: bool = False
    beyond_tolerance: bool = False

    @property
    def causes(self) -> set[str]:
        return {cause for finding in self.findings for cause in finding.causes}

    @property
    def is_split(self) -> bool:
        """A fault may break several links, but no link should be reported in pieces."""
        checks = [finding.check for finding in self.findings]
        return any(checks.count(link) > 1 for link in ("history", "pi", "q"))


def audited(trial: Trial) -> Audit:
    with tempfile.TemporaryDirectory() as scratch:
        folder, ledger = Path(scratch, "trial"), Path(scratch, "trial.db")
        write_folder(trial, folder)
        import_folder(ledger, folder)
        return audit(ledger)


def judged(seed: str, trial: Trial) -> Case:
    result, breaches = audited(trial), truth.breaches_limits(trial)
    return Case(
        seed=seed,
        verdict=result.verdict,
        findings=[each for each in result.findings if not (breaches and each.check == "limits")],
        should_pass=truth.fully_recorded(trial) and not breaches,
        beyond_tolerance=truth.beyond_tolerance(trial),
    )


def honest_trial(seed: str) -> Trial:
    rng = Random(seed)
    return Trial(random_plan(rng), rng)


def faulty_trial(seed: str, cause: str, *, dates_only: bool = False) -> Trial:
    rng = Random(seed)
    while True:
        plan = random_plan(rng)
        if plan.dates_only == dates_only and (fault := random_fault(rng, plan, cause)):
            return Trial(plan, rng, fault)


def honest_cases(study: int) -> Iterator[Case]:
    seeds = (f"{study}/honest/{number}" for number in count())
    return (judged(seed, honest_trial(seed)) for seed in seeds)


def faulty_cases(study: int, cause: str) -> Iterator[Case]:
    """Trials with full times in which the fault moved the record beyond tolerance."""
    for seed in (f"{study}/{cause}/{number}" for number in count()):
        if truth.beyond_tolerance(trial := faulty_trial(seed, cause)):
            yield judged(seed, trial)


def dated_cases(study: int, cause: str) -> Iterator[Case]:
    """The same with dates alone, where an unknown order within a day may hide the fault."""
    for seed in (f"{study}/{cause}/dates/{number}" for number in count()):
        if truth.beyond_tolerance(trial := faulty_trial(seed, cause, dates_only=True)):
            yield judged(seed, trial)


def allocation_alarms(study: int, departure: str, size: int) -> Iterator[bool]:
    for number in count():
        rng = Random(f"{study}/{departure}/{size}/{number}")
        trial = Trial(plain_plan(size), rng, choose=DEPARTURES[departure])
        yield audited(trial).checks["allocation"] == "failed"


def report_honest(study: int, trials: int) -> None:
    cases = list(islice(honest_cases(study), trials))
    alarms = [case.seed for case in cases if case.findings]
    complete = [case for case in cases if case.should_pass]
    short = [case.seed for case in complete if case.verdict != "pass"]
    chance = stats.binom.sf(len(alarms) - 1, trials, ALPHA)
    print(f"Honest trials: {trials}. False alarms: {len(alarms)} {alarms}.")
    print(f"At a rate of {ALPHA:.1%}, that many or more has probability {chance:.2f}.")
    print(f"Fully recorded: {len(complete)}. Of those, short of a pass: {len(short)} {short}.")


def report_faults(source: Callable[[int, str], Iterator[Case]], study: int, trials: int) -> None:
    counts = ("Trials", "Passed", "Failed", "Named", "Named first", "One finding", "Split")
    _heading("Cause", *counts, "Other causes")
    for cause in CAUSES:
        cases = list(islice(source(study, cause), trials))
        failed = [case for case in cases if case.findings]
        named = [case for case in failed if cause in case.causes]
        _row(
            f"`{cause}`",
            trials,
            sum(case.verdict == "pass" for case in cases),
            len(failed),
            len(named),
            sum(any(each.causes[:1] == [cause] for each in case.findings) for case in named),
            sum(len(case.findings) == 1 for case in failed),
            sum(case.is_split for case in failed),
            f"{mean([len(case.causes) - 1 for case in named] or [0]):.2f}",
        )


def report_power(study: int, trials: int) -> None:
    _heading("Departure", *(f"{size:,} participants" for size in SIZES))
    for departure in DEPARTURES:
        powers = (mean(islice(allocation_alarms(study, departure, n), trials)) for n in SIZES)
        _row(departure, *(f"{power:.0%}" for power in powers))


def _heading(*cells: str) -> None:
    print()
    _row(*cells)
    _row(*["---"] * len(cells))


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--honest", type=int, default=3000, help="honest trials")
    parser.add_argument("--faulty", type=int, default=100, help="trials for each cause")
    parser.add_argument("--dated", type=int, default=10, help="the same, with dates for times")
    parser.add_argument("--power", type=int, default=100, help="trials for each departure and size")
    options = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    if options.honest:
        report_honest(options.seed, options.honest)
    for source, trials in ((faulty_cases, options.faulty), (dated_cases, options.dated)):
        if trials:
            report_faults(source, options.seed, trials)
    if options.power:
        report_power(options.seed, options.power)


if __name__ == "__main__":
    main()
