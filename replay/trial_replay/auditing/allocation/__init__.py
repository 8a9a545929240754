"""The `allocation` check: the arms that were given are a plausible draw from the conditional q's."""

from trial_replay.auditing.allocation.check import check_allocation

__all__ = ["check_allocation"]
