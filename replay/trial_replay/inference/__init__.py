"""Treatment contrasts after adaptive allocation."""

from trial_replay.inference.benchmark import fixed_count_benchmark

__all__ = ["fixed_count_benchmark"]
