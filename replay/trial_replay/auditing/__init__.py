"""Checking a trial's record against its design, one link at a time."""

from trial_replay.auditing.result import Audit, Finding
from trial_replay.auditing.verdict import audit, replay_and_audit

__all__ = ["Audit", "Finding", "audit", "replay_and_audit"]
