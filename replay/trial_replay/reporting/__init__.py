"""Results as self-contained HTML pages, to read, print and file."""

from trial_replay.reporting.comparisons import write_simulation_page, write_whatif_page
from trial_replay.reporting.reports import Report, report

__all__ = ["Report", "report", "write_simulation_page", "write_whatif_page"]
