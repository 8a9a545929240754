"""Keeping the ledger as a trial runs."""

from trial_replay.live.results import Assigned, Recorded
from trial_replay.live.trial import LiveTrial, init

__all__ = ["Assigned", "LiveTrial", "Recorded", "init"]
