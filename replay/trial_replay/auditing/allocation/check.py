"""The verdict of the `allocation` check, and its findings."""

from dataclasses import replace

import numpy as np

from trial_ledger.text import plural
from trial_replay.auditing.agreement import UNDATED, Compared
from trial_replay.auditing.allocation import bounds
from trial_replay.auditing.allocation.blocks import Blocks
from trial_replay.auditing.allocation.evalue import Term
from trial_replay.auditing.allocation.evidence import weigh
from trial_replay.auditing.allocation.quota import Waves
from trial_replay.auditing.allocation.sequences import Assignments, Grouping
from trial_replay.auditing.allocation.wording import blocks_seen, figure, likeness, seen
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import finding
from trial_replay.auditing.result import Finding
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools

READINGS: tuple[tuple[bounds.Reading, str], ...] = (
    (bounds.as_declared, ""),
    (bounds.as_printed, "they were drawn with π or q as rounded in the record"),
    (
        bounds.at_its_most,
        "q differed through tied times, or π estimated from draws that [records] does not declare",
    ),
)
"""What else a recomputed q may have been, and the doubt that is left if only that explains the arms."""
TOO_EVEN = "The arms given are more even than independent draws from q would be."


def check_allocation(compared: Compared, impossible: Bools) -> CheckResult:
    """Fails if the e-value reaches 2/α on every reading. Too even a sequence is ambiguous."""
    context = compared.context
    data, recomputed = bounds.strictest_reading(compared, impossible)
    if not (usable := int((~np.isnan(data.upper)).sum())):
        return CheckResult(False, "no assignment has a q to be compared with")
    rows, log_alarm, strata = (
        np.flatnonzero(recomputed),
        np.log(2 / context.alpha),
        _strata(context),
    )
    evidence, doubts = weigh(data, strata, log_alarm), []
    for reading, unless in READINGS:
        if not (fault := evidence.fault):
            break
        upper = bounds.loosened(context, data.upper, rows, reading)
        if (upper > data.upper).any():
            data = replace(data, upper=upper)
            evidence = weigh(data, strata, log_alarm)
            if unless and not evidence.fault:
                doubts.append(_fault(context, data, fault, f", unless {unless}"))
    e_value_log10 = evidence.log_e / np.log(10)
    strength = f"e-value {figure(evidence.log_e)}"
    coverage = f"{plural(usable, 'decision')}; {strength}, alarm at {2 / context.alpha:,.0f}"
    assumed = rows[
        context.rests_on_undated(rows)
        & context.q_rests_on_outcomes(rows, context.record.pi.present[rows])
    ]
    if len(assumed):
        summary = f"The recomputed q of {plural(len(assumed), 'decision')} {UNDATED}."
        doubts = [finding(context, "allocation", summary, assumed)]
        data.upper[assumed] = np.nan
        evidence = weigh(data, strata, log_alarm)
    checked = CheckResult(True, coverage, doubts=doubts, e_value_log10=e_value_log10)
    if evidence.fault:
        strength = f" (e-value {figure(evidence.log_e)})"
        checked.failures.append(_fault(context, data, evidence.fault, strength))
    elif evidence.too_even:
        checked.doubts.append(_too_even(context, data, evidence.too_even))
    return checked


def _strata(context: AuditContext) -> list[Grouping]:
    """The grouping by stratum, unless that is the whole trial."""
    names, stratum = context.trial.strata, context.trial.decisions.stratum
    if len(names) < 2:
        return []
    if (earlier := stratum == NONE).any():  # An amendment brought in the strata.
        names, stratum = [*names, "(none)"], np.where(earlier, len(names), stratum)
    return [Grouping("stratum", names, stratum)]


def _fault(context: AuditContext, data: Assignments, term: Term, qualifier: str) -> Finding:
    counts, size = seen(term, data, context.trial.arms)
    return finding(
        context,
        "allocation",
        f"The arms given do not look like draws from q{qualifier}. {counts}",
        np.sort(term.rows),
        causes=["swapped-arms"] * (term.alternative.kind == "swap"),
        explanations=[f"most like {likeness(term, context.trial.arms)}"],
        size=size,
    )


def _too_even(context: AuditContext, data: Assignments, sign: Term | Blocks | Waves) -> Finding:
    if isinstance(sign, Blocks):
        rows = np.flatnonzero(data.burn_in | (not sign.burn_in_only))
        return finding(context, "allocation", f"{TOO_EVEN} {blocks_seen(sign)}", rows)
    if isinstance(sign, Waves):
        summary = (
            f"{TOO_EVEN} In {plural(len(sign.sizes), 'wave')} of decisions under one q, no arm's "
            f"count is more than {sign.largest_gap + 0.05:.1f} from its share, as when places are "
            "filled by quota."
        )
        return finding(context, "allocation", summary, np.sort(sign.rows))
    counts, size = seen(sign, data, context.trial.arms)
    summary = (
        f"{TOO_EVEN} {counts} Places may have been filled by quota or another balancing method."
    )
    return finding(context, "allocation", summary, np.sort(sign.rows), size=size)
