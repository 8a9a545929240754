"""The audit: run every check in turn, and reach a verdict."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trial_ledger.errors import InputError, IntegrityError
from trial_ledger.store import Ledger
from trial_ledger.text import plural
from trial_replay import __version__
from trial_replay.auditing import notes
from trial_replay.auditing.allocation import check_allocation
from trial_replay.auditing.assignments import check_assignment
from trial_replay.auditing.backdating import backdated
from trial_replay.auditing.draws import check_draw
from trial_replay.auditing.limits import check_limits
from trial_replay.auditing.links import check_history, check_pi, check_q
from trial_replay.auditing.result import (
    CHECKS,
    ArmSummary,
    Audit,
    Check,
    Finding,
    InputFile,
    Provenance,
    Verdict,
)
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.auditing.simplex import check_simplex
from trial_replay.auditing.stopping import check_stopping
from trial_replay.auditing.updates import check_update
from trial_replay.engine import Replay
from trial_replay.history.load import load
from trial_replay.history.trial import Trial

DEFAULT_ALPHA = 0.001

# In this order, since a check leaves alone the rows that an earlier one has faulted.
_CHECKS: dict[Check, Callable[[Scope], Checked]] = {
    "simplex": check_simplex,
    "history": check_history,
    "pi": check_pi,
    "q": check_q,
    "limits": check_limits,
    "update": check_update,
    "stopping": check_stopping,
    "assignment": check_assignment,
    "draw": check_draw,
    "allocation": check_allocation,
}


def audit(
    ledger: Path | str,
    *,
    alpha: float = DEFAULT_ALPHA,
    as_of: int | None = None,
    timezone: str | None = None,
    checkpoints: Sequence[Path] = (),
    public_key: Path | None = None,
) -> Audit:
    """Check a ledger's integrity, and every recorded decision against its design."""
    return replay_and_audit(
        ledger,
        alpha=alpha,
        as_of=as_of,
        timezone=timezone,
        checkpoints=checkpoints,
        public_key=public_key,
    )[1]


def replay_and_audit(
    ledger: Path | str,
    *,
    alpha: float = DEFAULT_ALPHA,
    as_of: int | None = None,
    timezone: str | None = None,
    checkpoints: Sequence[Path] = (),
    public_key: Path | None = None,
) -> tuple[Replay | None, Audit]:
    """The audit, and the replay that it judged: None if the ledger does not verify."""
    if not 0 < alpha <= 0.2:
        raise InputError(f"alpha = {alpha}: expected a number above 0 and at most 0.2")
    options = {"alpha": alpha, "as_of": as_of, "timezone": timezone}
    provenance = Provenance(engine=f"trial-ledger {__version__}", options=options)
    try:
        trial = load(ledger, as_of=as_of, timezone=timezone)
        anchored = _anchored_through(ledger, trial, checkpoints, public_key)
    except IntegrityError as error:
        return None, _broken(error, provenance)
    inputs = [
        InputFile(name=each.file.name, sha256=each.file.sha256, event=each.batch.seq)
        for each in trial.sources
    ]
    known = {
        "events": trial.events,
        "root": trial.root,
        "anchored_through": anchored,
        "inputs": inputs,
    }
    replay = Replay(trial, as_named=True)
    return replay, _audit(Scope(replay, alpha), provenance.model_copy(update=known))


def _anchored_through(
    ledger: Path | str, trial: Trial, checkpoints: Sequence[Path], public_key: Path | None
) -> int | None:
    """Checkpoints may be later than `as_of`, so the whole ledger is held against them."""
    if not checkpoints and public_key is None:
        return None
    from trial_ledger.verification import verify

    verified = verify(ledger, checkpoints, public_key)
    if not verified.ok:
        raise IntegrityError(verified.first_bad_event or 1, verified.problem or "")
    with Ledger(ledger) as store:
        if store.stored_tree(trial.events).root().hex() != trial.root:
            raise IntegrityError(1, "the file was replaced while it was being read")
    return verified.anchored_through and min(verified.anchored_through, trial.events)


def _broken(error: IntegrityError, provenance: Provenance) -> Audit:
    summary = f"The ledger does not verify at event {error.seq}: {error.problem}."
    return Audit(
        verdict="fail",
        checks={check: "failed" if check == "integrity" else "unchecked" for check in CHECKS},
        coverage=dict.fromkeys(CHECKS, "the events cannot be trusted"),
        findings=[Finding(check="integrity", summary=summary, events=[error.seq])],
        provenance=provenance,
    )


def _audit(scope: Scope, provenance: Provenance) -> Audit:
    trial, anchored = scope.trial, provenance.anchored_through
    standing = (
        f"anchored through event {anchored}"
        if anchored
        else "self-consistent (no checkpoint given)"
    )
    results: dict[Check, Checked] = {
        "integrity": Checked(True, f"{plural(trial.events, 'event')}, {standing}")
    }
    results |= {name: check(scope) for name, check in _CHECKS.items()}
    results["q"].doubts += backdated(scope)
    failures = [each for result in results.values() for each in result.failures]
    doubts = [each for result in results.values() for each in result.doubts]
    own_q = ~np.isnan(scope.record.q.value[np.arange(scope.size), trial.decisions.arm])
    compared = int((scope.q_compared[scope.stands_for] & (own_q | scope.whole_q)).sum())
    if 0 < compared < scope.size:
        results[
            "q"
        ].coverage += f"; {plural(scope.size - compared, 'decision')} had no q to compare"
    verdict: Verdict = "incomplete" if doubts or not 0 < compared == scope.size else "pass"
    arms, pi_by_stratum = _arms(scope)
    return Audit(
        verdict="fail" if failures else verdict,
        trial=trial.design.trial,
        decisions=scope.size,
        compared=compared,
        checks={name: result.status for name, result in results.items()},
        coverage={name: result.coverage for name, result in results.items()},
        findings=failures,
        ambiguous=doubts,
        assumptions=notes.assumptions(scope),
        tolerances=notes.tolerances(scope),
        arms=arms,
        pi_by_stratum=pi_by_stratum,
        e_value_log10=scope.e_value_log10,
        provenance=provenance,
    )


def _arms(scope: Scope) -> tuple[dict[str, ArmSummary], dict[str, dict[str, float]]]:
    trial, size = scope.trial, scope.size
    expected, variance = np.zeros((2, len(trial.arms)))
    for rows in scope.batches(np.arange(size)):
        q = np.asfortranarray(scope.conditional_q(rows))
        expected, variance = expected + q.sum(0), variance + (q * (1 - q)).sum(0)
    assigned = np.bincount(trial.decisions.arm, minlength=len(trial.arms))
    z = (assigned - expected) / np.sqrt(np.where(variance > 0, variance, np.nan))
    final = scope.replay.at_the_end()
    pi, situation = np.exp(final.log_pi), final.situation

    def known(figure: float) -> float | None:
        return None if np.isnan(figure) else float(figure)

    arms = {
        name: ArmSummary(
            pi=None if trial.design.strata else known(pi[0, arm]),
            mean_q=known(expected[arm] / (size or np.nan)),
            expected=known(expected[arm]),
            assigned=assigned[arm],
            fraction=known(assigned[arm] / (size or np.nan)),
            z=known(z[arm]),
            outcomes=situation.evidence.n[:, arm].sum(),
            active=situation.active[0, arm],
        )
        for arm, name in enumerate(trial.arms)
    }
    strata = (
        zip(trial.strata, pi.tolist(), strict=True)
        if trial.design.strata and not np.isnan(pi).any()
        else ()
    )
    return arms, {name: dict(zip(trial.arms, row, strict=True)) for name, row in strata}
