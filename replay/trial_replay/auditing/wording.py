"""An audit in plain words, the same for the terminal and the report."""

from trial_ledger.text import distinct_figures, plural
from trial_replay.auditing.result import Audit, Finding, Moment, Predictability, SourceRows

MOST_RUNS = 3


def verdict_sentence(audit: Audit) -> str:
    """Why the verdict is what it is, and anything that it was told to assume."""
    assumed = audit.provenance.options.get("assume")
    return _reason(audit) + (f", assuming {assumed}." if assumed else ".")


def _reason(audit: Audit) -> str:
    decisions = plural(audit.decisions, "decision")
    if audit.verdict == "pass" and audit.compared == audit.decisions:
        return f"q was compared at all {decisions}, and no check failed"
    if audit.verdict == "pass" and not audit.compared:
        return f"the arms of all {decisions} follow the design's list or mechanism, and no check failed"
    if audit.verdict == "pass":
        return (
            f"q was compared at {audit.compared:,} of {decisions}, among them all that rested on "
            "outcomes, and no check failed"
        )
    status = "failed" if audit.verdict == "fail" else "ambiguous"
    checks = ", ".join(check for check, each in audit.checks.items() if each == status)
    if audit.verdict == "fail":
        return f"{plural(len(audit.findings), 'finding')}, under {checks}"
    reasons = [*audit.shortcomings, *[f"the record is ambiguous under {checks}"] * bool(checks)]
    return f"nothing failed, but {', and '.join(reasons)}"


def predictability_sentence(figures: Predictability) -> str:
    """How well the arms under one mechanism could have been foreseen."""
    return (
        f"Under {figures.mechanism}, {figures.forced:.0%} of {plural(figures.decisions, 'assignment')} "
        f"were forced. Someone who knew the earlier arms would have guessed {figures.guessed:.0%} right "
        f"({figures.expected:.0%} expected), against {figures.by_chance:.0%} under independent draws."
    )


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines: the cause, who was affected, the largest difference, its effect, the source."""
    details = []
    if finding.explanations:
        causes = f" [{', '.join(finding.causes)}]" * bool(finding.causes)
        details.append(("Cause", "; also ".join(finding.explanations) + causes))
    if finding.began and finding.ended:
        until = f" to {_moment(finding.ended)}" * (finding.ended != finding.began)
        people = plural(len(finding.participants), "participant")
        details.append(("Who", f"{people}: {_moment(finding.began)}{until}"))
    if example := finding.example:
        recorded, expected = distinct_figures(example.recorded, example.expected)
        if example.low < example.high:
            recorded, low, high = distinct_figures(example.recorded, example.low, example.high)
            recorded = max(
                recorded, distinct_figures(example.recorded, example.expected)[0], key=len
            )
            expected += f" (accepted: {low} to {high})" * (low != high)
        cell = f"{example.subject}, {example.quantity} of arm {example.arm}"
        details.append(("Largest", f"{cell}: recorded {recorded}, expected {expected}"))
    if finding.effect is not None:
        size = f"about {finding.effect:,.1f}" if finding.effect >= 0.1 else "under 0.1"
        net = ", ".join(f"{arm} {shift:+z,.1f}" for arm, shift in finding.expected_shift.items())
        net = f" (net: {net})" * any(abs(each) >= 0.05 for each in finding.expected_shift.values())
        details.append(("Effect", f"{size} participants are expected to have got another arm{net}"))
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
