"""The expected total and the standard errors of a trial whose counts are fixed in advance."""

import math
from collections.abc import Sequence

from trial_ledger.errors import InputError, shown
from trial_replay.inference.result import Benchmark

LARGEST = 1e50


def fixed_count_benchmark(
    means: Sequence[float], sizes: Sequence[float], sds: Sequence[float] | None = None
) -> Benchmark:
    """Return √(σ_A²/n_A + σ_B²/n_B) of each arm against the first. Without `sds`, outcomes are binary."""
    _require(len(means) >= 2, "means", means, "give at least two")
    _require(all(abs(mean) <= LARGEST for mean in means), "means", means, "too large")
    _require(len(sizes) == len(means), "sizes", sizes, "give one for each mean")
    _require(all(1 <= size <= LARGEST for size in sizes), "sizes", sizes, "each is 1 or more")
    if sds is None:
        binary = all(0 <= mean <= 1 for mean in means)
        _require(binary, "means", means, "a binary mean is from 0 to 1; otherwise give sds")
        sds = [math.sqrt(mean * (1 - mean)) for mean in means]
    _require(len(sds) == len(means), "sds", sds, "give one for each mean")
    _require(all(0 <= sd <= LARGEST for sd in sds), "sds", sds, "each is 0 or more")
    first, *others = (sd / math.sqrt(size) for sd, size in zip(sds, sizes, strict=True))
    return Benchmark(
        expected_total=math.fsum(mean * size for mean, size in zip(means, sizes, strict=True)),
        benchmark_se=[math.hypot(first, other) for other in others],
    )


def _require(holds: bool, name: str, values: Sequence[float], problem: str) -> None:
    if not holds:
        raise InputError(f"{name} = {shown(list(values))}: {problem}")
