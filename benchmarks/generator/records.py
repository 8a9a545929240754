"""A trial's record, the kinds that records come in, and what the audit should say of each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from .files import Export, exports
from .trials import Trial

PASS, FAIL, INCOMPLETE = frozenset({"pass"}), frozenset({"fail"}), frozenset({"incomplete"})
NOT_PASS, NOT_FAIL = FAIL | INCOMPLETE, PASS | INCOMPLETE


@dataclass
class Record:
    trial: Trial
    folders: list[Export] = field(
        default_factory=list
    )  # In order of import; by default the trial's.

    def __post_init__(self) -> None:
        self.folders = self.folders or exports(self.trial)


@dataclass(frozen=True)
class Kind:
    attempt: Callable[
        [Random], Record | None
    ]  # None if the trial did not turn out to be of the kind.
    verdicts: frozenset[str]
    causes: frozenset[str] | None = None  # If given, the audit should name exactly these.
    remarked: bool | None = None  # If given, whether anything should be failed or ambiguous.

    def record(self, seed: str) -> Record:
        """The first record of this kind that the seed gives."""
        rng = Random(seed)
        while not (record := self.attempt(rng)):
            pass
        return record
