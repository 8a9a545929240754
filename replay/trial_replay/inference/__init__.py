"""Treatment contrasts after adaptive allocation."""

from trial_replay.inference.benchmark import fixed_count_benchmark
from trial_replay.inference.contrasts import estimate

__all__ = ["estimate", "fixed_count_benchmark"]
