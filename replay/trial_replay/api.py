"""Replaying a ledger by its path."""

from pathlib import Path

from trial_replay.engine import Replay
from trial_replay.explaining import Explanation, explain_decision
from trial_replay.history.load import load


def replay(ledger: Path | str, *, as_of: int | None = None, timezone: str | None = None) -> Replay:
    """Every decision recomputed from what was known then: see `Replay.pi` and `Replay.q`."""
    return Replay(load(ledger, as_of=as_of, timezone=timezone))


def explain(
    ledger: Path | str, participant: str, *, as_of: int | None = None, timezone: str | None = None
) -> Explanation:
    """One participant's decision, from the outcomes known to the arm given."""
    return explain_decision(load(ledger, as_of=as_of, timezone=timezone), participant)
