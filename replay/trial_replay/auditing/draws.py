"""The `draw` check: the revealed seed gives each recorded draw, and each draw its arm."""

from dataclasses import replace

import numpy as np

from trial_ledger.draws import commitment_to, pick, uniform
from trial_ledger.text import plural
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import counted, finding, subject
from trial_replay.auditing.result import Finding


def check_draw(context: AuditContext) -> CheckResult:
    """For a live trial, a failure for each way in which its draws do not follow from the seed."""
    trial, draws = context.trial, context.trial.decisions.draws
    if draws is None:
        return CheckResult(False, "another system made the assignments")
    numbers, name = np.arange(1, context.size + 1), trial.versions[0].design.trial
    in_force = context.cuts.version[: context.size]
    orders = [[trial.arms.index(arm) for arm in version.design.arms] for version in trial.versions]
    picked = [
        orders[version][pick([q[arm] for arm in orders[version]], u)]
        for version, q, u in zip(
            in_force.tolist(), trial.decisions.q.tolist(), draws.u.tolist(), strict=True
        )
    ]
    seq = trial.decisions.origin.seq
    design_seqs = np.array([version.seq for version in trial.versions])
    committed_at = trial.commitment.seq if trial.commitment else np.inf
    faults = {
        "The allocation number is out of sequence": draws.number != numbers,
        "The design named is not the one in force": draws.design_seq != design_seqs[in_force],
        "The recorded draw and q give another arm": trial.decisions.arm != picked,
        "The ledger held no commitment to a seed": seq < committed_at,
    }
    checked = CheckResult(False, "the seed has not been revealed")
    if trial.reveal:
        seed = bytes.fromhex(trial.reveal.seed)
        checked = CheckResult(True, plural(context.size, "decision"))
        faults["The seed had already been revealed"] = seq > trial.reveal.seq
        from_seed = [uniform(seed, name, n) for n in numbers.tolist()]
        faults["The revealed seed gives another draw"] = draws.u != from_seed
        if trial.commitment and commitment_to(seed, name) != trial.commitment.commitment:
            summary = "The revealed seed is not the one that the ledger committed to."
            events = [trial.commitment.seq, trial.reveal.seq]
            return replace(
                checked, failures=[Finding(check="draw", summary=summary, events=events)]
            )
    for problem, wrong in faults.items():
        if len(rows := np.flatnonzero(wrong & ((draws.number > 0) | (not checked.failures)))):
            summary = f"{problem} at {counted(context, rows)}, first for {subject(trial, rows[0])}."
            checked.failures.append(finding(context, "draw", summary, rows))
    return checked
