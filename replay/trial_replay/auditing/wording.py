"""An audit in plain words, the same for the terminal and the report."""

from trial_ledger.text import plural
from trial_replay.auditing.result import Audit, Finding, Moment, SourceRows

MOST_RUNS = 3


def verdict_sentence(audit: Audit) -> str:
    decisions = plural(audit.decisions, "decision")
    if audit.verdict == "pass":
        return f"q was compared at all {decisions}, and no check failed."
    if audit.verdict == "fail":
        failed = [check for check, status in audit.checks.items() if status == "failed"]
        return f"{plural(len(audit.findings), 'finding')}, under {', '.join(failed)}."
    reasons = []
    if not audit.decisions:
        reasons.append("there are no decisions yet")
    if missing := audit.decisions - audit.compared:
        reasons.append(f"{missing:,} of {decisions} had no recorded q to compare")
    if audit.ambiguous:
        reasons.append("the record leaves some checks ambiguous")
    return f"nothing failed, but {', and '.join(reasons)}."


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines: the cause, who was affected, the largest difference, its effect, the source."""
    details = []
    if finding.explanations:
        causes = f" [{', '.join(finding.causes)}]" * bool(finding.causes)
        details.append(("Cause", "; also ".join(finding.explanations) + causes))
    if finding.began and finding.ended:
        until = f" to {_moment(finding.ended)}" * (finding.ended != finding.began)
        details.append(
            (
                "Who",
                f"{plural(len(finding.participants), 'participant')}: {_moment(finding.began)}{until}",
            )
        )
    if example := finding.example:
        low, high = f"{example.low:.6g}", f"{example.high:.6g}"
        accepted = f" (accepted: {low} to {high})" * (low != high)
        details.append(
            (
                "Largest",
                f"{example.subject}, {example.quantity} of arm {example.arm}: recorded "
                f"{example.recorded:.6g}, expected {example.expected:.6g}{accepted}",
            )
        )
    if any(abs(shift) >= 0.005 for shift in finding.expected_shift.values()):
        shifts = ", ".join(f"{arm} {shift:+z,.2f}" for arm, shift in finding.expected_shift.items())
        details.append(("Effect", f"expected counts moved by {shifts}"))
    if finding.sources:
        details.append(("Source", "; ".join(map(_source, finding.sources))))
    return details


def _moment(moment: Moment) -> str:
    return moment.participant + (f" ({moment.time})" if moment.time else "")


def _source(source: SourceRows) -> str:
    runs = [f"{first}" if first == last else f"{first}–{last}" for first, last in source.rows]
    if len(runs) > MOST_RUNS:
        runs[MOST_RUNS - 1 : -1] = ["…"]
    noun = "event" if source.file == "ledger" else "row"
    return (
        f"{source.file} {noun}{'s' * (source.rows[0][0] != source.rows[-1][1])} {', '.join(runs)}"
    )
