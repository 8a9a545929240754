"""Running every check but `integrity` on one trial."""

from dataclasses import dataclass, replace

import numpy as np

from trial_replay.auditing.agreement import Compared
from trial_replay.auditing.allocation import check_allocation
from trial_replay.auditing.assignments import check_assignment, impossible_arms
from trial_replay.auditing.backdating import backdated
from trial_replay.auditing.completeness import check_completeness
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.diagnosis import diagnose
from trial_replay.auditing.draws import check_draw
from trial_replay.auditing.limits import check_limits
from trial_replay.auditing.links import check_history, check_pi, check_q
from trial_replay.auditing.readings import best_reading
from trial_replay.auditing.result import Check, Finding
from trial_replay.auditing.simplex import check_simplex
from trial_replay.auditing.stopping import check_stopping
from trial_replay.auditing.timeliness import check_timeliness
from trial_replay.auditing.updates import check_update
from trial_replay.history.trial import Trial


@dataclass(frozen=True)
class CheckedTrial:
    """Every check's result, and the comparison of the record that they rest on."""

    compared: Compared
    checks: dict[Check, CheckResult]
    reading: list[str]
    """How the record was read, where there was a choice."""

    @property
    def context(self) -> AuditContext:
        """What the checks read."""
        return self.compared.context

    @property
    def failures(self) -> list[Finding]:
        """Those of every check."""
        return [each for checked in self.checks.values() for each in checked.failures]

    @property
    def doubts(self) -> list[Finding]:
        """Those of every check."""
        return [each for checked in self.checks.values() for each in checked.doubts]


def run_checks(trial: Trial, alpha: float, *, with_causes: bool = True) -> CheckedTrial:
    """Each check's result, under the reading that fits the record best."""
    compared, reading = best_reading(trial, alpha)
    context = compared.context
    groups, assignment = diagnose(compared, with_causes=with_causes), check_assignment(context)
    clean = assignment.status == "passed"
    impossible = np.zeros(trial.size, dtype=bool) if clean else impossible_arms(context.as_drawn)
    checks: dict[Check, CheckResult] = {
        "simplex": check_simplex(context),
        "history": check_history(compared, groups),
        "pi": check_pi(compared, groups),
        "q": check_q(compared, groups),
        "limits": check_limits(compared),
        "update": check_update(context),
        "timeliness": check_timeliness(context),
        "completeness": check_completeness(context),
        "stopping": check_stopping(context),
        "assignment": assignment,
        "draw": check_draw(context),
        "allocation": check_allocation(replace(compared, context=context.as_drawn), impossible),
    }
    checks["q"].doubts.extend(backdated(context))
    return CheckedTrial(compared, checks, reading)
