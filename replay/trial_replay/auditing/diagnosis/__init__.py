"""Why a record differs. An explanation names a cause; it never turns a failure into a pass."""

from trial_replay.auditing.diagnosis.search import Diagnoses, Group, diagnose

__all__ = ["Diagnoses", "Group", "diagnose"]
