"""Results as self-contained HTML pages, to read, print and file."""

from trial_replay.reporting.reports import Report, report

__all__ = ["Report", "report"]
