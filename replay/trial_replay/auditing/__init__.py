"""Checking a trial's record against its design, one link at a time."""

from trial_replay.auditing.audit import audit, replay_and_audit
from trial_replay.auditing.result import Audit, Finding

__all__ = ["Audit", "Finding", "audit", "replay_and_audit"]
