"""Cutting runs into chunks, to share among cores or a Dask cluster.

The chunks depend on the trial alone, and each has a seed of its own. So the result does not depend
on who computes which.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from trial_ledger.errors import InputError
from trial_ledger.progress import report_progress
from trial_replay.numerics.arrays import Columns, one_thread
from trial_replay.posterior.running import MAX_ARMS as RECURRENCE_ARMS
from trial_replay.simulation.course import Course
from trial_replay.simulation.pools import cores, in_pool, on_cluster

MAX_REPS = 1_000_000
CHUNK_RUNS = 500
CHUNK_NUMBERS = 2**25
"""About the most numbers that one chunk holds."""
OVERHEAD_RUNS = 100
"""Stepping through a course costs about as much as this many runs add to it."""
SECONDS_WORTH_A_POOL = 0.5
DEFAULT_SECONDS = 30
"""The default number of runs is lowered to fit about this long on one core."""
FEWEST_DEFAULT_REPS = 40

Summary = TypeVar("Summary", bound=Columns)


@dataclass(frozen=True)
class Effort:
    """How many runs, from which seed, and where."""

    reps: int | None = None
    seed: int = 0
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.reps is not None and not 1 <= self.reps <= MAX_REPS:
            raise InputError(f"reps = {self.reps}: expected 1 to {MAX_REPS:,}")
        if self.seed < 0:
            raise InputError(f"seed = {self.seed}: expected a whole number from 0")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers = {self.workers}: expected 1 or more")
        if self.workers is not None and self.scheduler is not None:
            raise InputError("give workers or a scheduler, not both: a cluster has its own workers")

    def reps_for(self, seconds_a_rep: float, usual: int) -> tuple[int, list[str]]:
        """The runs to make, and a note if a long trial has lowered the default."""
        if self.reps is not None:
            return self.reps, []
        affordable = DEFAULT_SECONDS / seconds_a_rep - OVERHEAD_RUNS
        reps = int(np.clip(affordable // 20 * 20, FEWEST_DEFAULT_REPS, usual))
        note = f"This trial is long, so there are {reps} runs and not the usual {usual:,}."
        return reps, [f"{note} Ask for more with --reps."] * (reps < usual)


def side_reps(reps: int) -> int:
    """How many runs go to a check that stands beside the main figures."""
    return max(min(reps, CHUNK_RUNS), reps // 10)


def seconds_a_run(course: Course, methods: Sequence[str] = ()) -> float:
    """A rough model, so that no result depends on a clock."""
    arms, compiled = len(course.arms), course.last
    needs_pi = compiled.rule.uses_pi or compiled.stopping
    by_recurrence = compiled.model.zero_or_one and arms <= RECURRENCE_ARMS and not course.is_batched
    a_batch = 5e-6 if needs_pi and not by_recurrence else 3e-7
    a_participant = 1e-8 + 5e-8 * sum("aipw" in method for method in methods)
    return arms * (len(course.leaders) * a_batch + course.size * a_participant + 5e-6)


@dataclass(frozen=True, eq=False)
class Job(Generic[Summary]):
    work: Callable[[np.random.Generator, int], Summary]
    """From a generator and a number of runs, to a row for each run."""
    course: Course
    reps: int
    stream: int = 0
    """Jobs of one stream use the same random numbers, which sharpens their comparison."""
    methods: Sequence[str] = ()
    """The estimators that `work` applies, for its cost."""

    def chunk_sizes(self) -> list[int]:
        course = self.course
        cells = len(course.leaders) + 100 * int(course.stratum.max())
        most = int(np.clip(CHUNK_NUMBERS // (4 * course.size + cells * len(course.arms)), 8, None))
        chunks = -(-self.reps // min(most, CHUNK_RUNS))
        return [(self.reps + index) // chunks for index in range(chunks)]


class Finished:
    """The rows of each job, in the order of its runs."""

    def __init__(self, parts: dict[Job[Any], list[Columns]]) -> None:
        self._rows = {job: each[0].joined(each) for job, each in parts.items()}

    def __getitem__(self, job: Job[Summary]) -> Summary:
        return cast(Summary, self._rows[job])


@dataclass(frozen=True, eq=False)
class _Chunk:
    work: Callable[[np.random.Generator, int], Columns]
    seed: np.random.SeedSequence
    runs: int
    microseconds: int

    def __call__(self) -> Columns:
        with one_thread():
            return self.work(np.random.default_rng(self.seed), self.runs)


def run_jobs(jobs: Iterable[Job[Any]], effort: Effort) -> Finished:
    chunks_of = {job: _chunks(job, effort.seed) for job in jobs}
    chunks = [chunk for each in chunks_of.values() for chunk in each]
    chunks.sort(key=lambda chunk: -chunk.microseconds)
    total, done = sum(chunk.microseconds for chunk in chunks), 0
    results: dict[_Chunk, Columns] = {}
    with closing(_as_finished(chunks, effort, total / 1e6)) as finished:
        for index, result in finished:
            results[chunks[index]], done = result, done + chunks[index].microseconds
            report_progress("Simulating trials", done, total)
    return Finished({job: [results[chunk] for chunk in each] for job, each in chunks_of.items()})


def _chunks(job: Job[Any], seed: int) -> list[_Chunk]:
    sizes, seconds = job.chunk_sizes(), seconds_a_run(job.course, job.methods)
    seeds = np.random.SeedSequence(seed, spawn_key=[job.stream]).spawn(len(sizes))
    return [
        _Chunk(job.work, own, runs, round(1e6 * seconds * (runs + OVERHEAD_RUNS)))
        for own, runs in zip(seeds, sizes, strict=True)
    ]


def _as_finished(
    chunks: Sequence[_Chunk], effort: Effort, seconds: float
) -> Generator[tuple[int, Columns], None, None]:
    workers = min(effort.workers or cores(), cores(), len(chunks))
    if effort.scheduler is not None:
        yield from on_cluster(chunks, effort.scheduler)
    elif workers > 1 and seconds > SECONDS_WORTH_A_POOL:
        yield from in_pool(chunks, workers)
    else:
        yield from enumerate(chunk() for chunk in chunks)
