"""The options that a report and an evidence pack pass on to their audit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from trial_replay.auditing.assuming import Assumed


class AuditOptions(TypedDict, total=False):
    """The keyword arguments of `audit`, apart from `as_of`."""

    alpha: float
    timezone: str | None
    checkpoints: Sequence[Path]
    public_key: Path | None
    assume: Assumed | None
