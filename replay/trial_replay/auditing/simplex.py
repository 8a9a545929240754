"""The `simplex` check: recorded π and q are probabilities that sum to one."""

import numpy as np

from trial_ledger.text import distinct_figures
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import counted, covered, finding, subject


def check_simplex(context: AuditContext) -> CheckResult:
    """One finding for the rows with a malformed π, and one for those with a malformed q."""
    present = np.flatnonzero(context.has_pi | context.has_q)
    if not len(present):
        return CheckResult(False, "no π or q was recorded")
    checked = CheckResult(True, covered(context, present))
    for noun, written, malformed in (
        ("π", context.record.pi, context.malformed_pi),
        ("q", context.record.q, context.malformed_q),
    ):
        if len(rows := np.flatnonzero(malformed)):
            cells = written.value[rows]
            totals = np.nansum(cells.clip(-1e300, 1e300), -1)
            errors = np.maximum(np.abs(totals - 1), np.nanmax(np.abs(cells - 0.5), -1) - 0.5)
            worst = errors.argmax()
            listed = ", ".join(f"{cell:.10g}" for cell in cells[worst] if not np.isnan(cell))
            total = (
                f" (sum {distinct_figures(totals[worst], 1.0)[0]})" if errors[worst] < 1e300 else ""
            )
            summary = (
                f"Recorded {noun} is not a set of probabilities that sum to one at "
                f"{counted(context, rows)}: {subject(context.trial, rows[worst])} has {listed}{total}."
            )
            checked.failures.append(finding(context, "simplex", summary, rows, size=errors.max()))
    return checked
